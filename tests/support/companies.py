"""What a company brings along: its own CAs, and an OpenID Connect issuer on loopback."""

import json
import secrets
import ssl
import threading
import time
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa

from pubsub_proxy.identity import authority
from pubsub_proxy.identity.authority import Certified

AUDIENCE = "broker"
REALM = "/realms/fleet"
DISCOVERY = f"{REALM}/.well-known/openid-configuration"
KEY_SET = f"{REALM}/protocol/openid-connect/certs"


def certify(subject, by=None, *, ca=False, key=None, for_s=3600, age_s=0, ids=True, names=()):
    """A certificate from the CA `by`, or else a self-signed one."""
    key = key or authority.new_key()
    if isinstance(subject, str):
        subject = x509.Name.from_rfc4514_string(subject)
    signer, issuer = (by.key, by.certificate.subject) if by else (key, subject)
    now = datetime.now(timezone.utc)
    dates = now - timedelta(seconds=age_s), now + timedelta(seconds=for_s)
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, *dates)
    extensions = [x509.BasicConstraints(ca, None)]
    if ids:
        extensions.append(x509.SubjectKeyIdentifier.from_public_key(key.public_key()))
        extensions.append(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()))
    if names:
        extensions.append(x509.SubjectAlternativeName(names))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Certified(builder.sign(signer, hashes.SHA256()), key)


def pem(*certified):
    return b"".join(each.public_pem() for each in certified).decode()


def saved(folder, leaf, *chain):
    """The file that a client presents."""
    path = folder / f"{secrets.token_hex(4)}.pem"
    path.write_bytes(leaf.pem() + pem(*chain).encode())
    return path


def new_rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


def jwk(key, algorithm="RS256", **more):
    public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    return {**public, "alg": algorithm, "use": "sig", **more}


class Issuer:
    """Serves discovery and keys over HTTPS, and signs tokens in the shape of Keycloak's."""

    def __init__(self, folder):
        self.ca = authority.new_authority("An issuer's CA", time.time())
        self.requests = []
        self.is_down = False
        self.keys = {}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(
            saved(folder, authority.sign_server(self.ca, ["127.0.0.1"], time.time(), 3600))
        )
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.issuer = self
        self.origin = f"https://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + REALM
        self.pages = {}  # By path: status, headers and body.
        self.serve(DISCOVERY, {"issuer": self.url, "jwks_uri": self.origin + KEY_SET})
        self.rotate()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def entry(self, **more):
        """For the setting `issuers`."""
        rights = {"orgs": ["acme"], "roles": ["publish", "subscribe"]}
        return {"url": self.url, "audience": AUDIENCE, "ca": pem(self.ca), **rights, **more}

    def serve(self, path, document):
        self.pages[path] = 200, {}, json.dumps(document).encode()

    def rotate(self, keep_old=True):
        self.key_id = secrets.token_hex(4)
        self.keys = {**(self.keys if keep_old else {}), self.key_id: new_rsa_key()}
        self.serve(KEY_SET, {"keys": [jwk(key, kid=kid) for kid, key in self.keys.items()]})

    def token(self, name="ann", roles=("publish", "subscribe"), *, key=None, header=None, **more):
        """A claim or header that is given as None is left out."""
        now_s = int(time.time())
        claims = {
            "iss": self.url,
            "aud": [AUDIENCE, "account"],
            "typ": "Bearer",
            "sub": name,
            "iat": now_s,
            "exp": now_s + 300,
            "realm_access": {"roles": ["offline_access", "admin"]},
            "resource_access": {AUDIENCE: {"roles": list(roles)}},
            **more,
        }
        header = _given({"alg": "RS256", "kid": self.key_id, **(header or {})})
        key = None if header["alg"] == "none" else key or self.keys[self.key_id]
        return jwt.api_jws.encode(json.dumps(_given(claims)).encode(), key, header["alg"], header)


def _given(members):
    return {name: value for name, value in members.items() if value is not None}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.requests.append(self.path)
        if issuer.is_down:
            return
        status, headers, body = issuer.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
