"""Joining and renewing over plain HTTP, and other spellings of one and the same credential."""

import base64

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, utils

from pubsub_proxy.identity import authority

PATH = "/v1/credentials"
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


def csr_of(key):
    """It asks to be an operator's CA, none of which the broker may heed."""
    subject = x509.Name.from_rfc4514_string("CN=root,O=ops,OU=role:operator")
    builder = x509.CertificateSigningRequestBuilder(subject)
    builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.sign(key, digest).public_bytes(serialization.Encoding.PEM).decode()


def ask(caller, code=None, key=None):
    """The answer to a join or, with no code, to a renewal."""
    body = {"csr": csr_of(key or authority.new_key())} | ({"invitation": code} if code else {})
    return caller.http.post(PATH, json=body)


def enrol(caller, code=None, key=None):
    """A caller with the new certificate. It has the broker's `answer`, and its `file`."""
    answer = ask(caller, code, key := key or authority.new_key())
    assert answer.status_code == 201, answer.text
    file = caller.broker.dir.parent / f"{x509.random_serial_number():x}.pem"
    file.write_bytes(answer.json()["certificate"].encode() + authority.key_pem(key))
    enrolled = caller.broker.caller_with(file)
    enrolled.answer, enrolled.file = answer.json(), file
    return enrolled


def invite(inviter, name, **terms):
    return inviter.ok("POST", "/v1/invitations", {"name": name, **terms})["code"]


def id_of(caller):
    return caller.ok("GET", "/v1/whoami")["credential"]


def identity_in(whoami):
    return {name: value for name, value in whoami.items() if name != "credential"}


def twin_token(token):
    """The same ES256 token under the other signature that ECDSA accepts."""
    signed, _, text = token.rpartition(".")
    signature = base64.urlsafe_b64decode(text + "==")
    other = signature[:32] + (_P256_ORDER - int.from_bytes(signature[32:])).to_bytes(32)
    return f"{signed}.{base64.urlsafe_b64encode(other).decode().rstrip('=')}"


def twin_certificate(certificate):
    """Likewise for a certificate that a P-256 key has signed, as DER."""
    r, s = utils.decode_dss_signature(certificate.signature)
    signature = utils.encode_dss_signature(r, _P256_ORDER - s)
    der = certificate.public_bytes(serialization.Encoding.DER)
    body = der[4 : -len(certificate.signature) - 3] + bytes([3, len(signature) + 1, 0]) + signature
    return b"\x30\x82" + len(body).to_bytes(2) + body
