"""A mock of Intel's caching service for collateral, on loopback."""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked += 1
        known, route = self.server.collateral, self.path.partition("?")[0].rpartition("/")[2]
        signed = {"tcb": ("tcbInfo", "tcb_info"), "identity": ("enclaveIdentity", "qe_identity")}
        if route in signed:
            key, name = signed[route]
            answer = {key: json.loads(known[name]), "signature": known[f"{name}_signature"]}
            body = json.dumps(answer).encode()
        elif route == "pckcrl":
            body = bytes.fromhex(known["pck_crl"])
        else:
            body = known["root_ca_crl"].encode()
        self.send_response(200)
        chains = {"PCK-CRL": "pck_crl", "TCB-Info": "tcb_info", "Enclave-Identity": "qe_identity"}
        for header, name in chains.items():
            self.send_header(f"SGX-{header}-Issuer-Chain", quote(known[f"{name}_issuer_chain"]))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running_pccs(collateral, certificate=None):
    """It has a `url`, counts requests in `asked`, and serves whatever its `collateral` then is."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.collateral, server.asked = collateral, 0
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def self_signed(path):
    """As the installer of a PCCS makes it: no extensions, and whatever name somebody typed."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Acme")])
    times = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *times)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.with_suffix(".key").write_bytes(secret)
    return path
