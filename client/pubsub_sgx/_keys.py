"""Keys and signing requests, all as PEM.

They need the `enrolment` extra, which most clients lack, so each function imports it when called.
"""

import importlib.util

from pubsub_sgx._errors import InputError


def new_key() -> bytes:
    if importlib.util.find_spec("cryptography") is None:
        fix = 'install the client with its `enrolment` extra: pip install ".[enrolment]"'
        raise ImportError(f"making a key needs cryptography; {fix} in client/", name="cryptography")
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


def signing_request(key: bytes) -> str:
    """It has no subject, since the broker takes only the public key from it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    try:
        secret = serialization.load_pem_private_key(key, password=None)
    except (ValueError, TypeError):
        secret = None
    if not isinstance(secret, ec.EllipticCurvePrivateKey):
        raise InputError("the key that an earlier try left is damaged; name another file")
    builder = x509.CertificateSigningRequestBuilder(x509.Name([]))
    return builder.sign(secret, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def is_for_key(certificate: bytes, key: bytes) -> bool:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        certified = x509.load_pem_x509_certificate(certificate).public_key()
    except ValueError:
        return False
    return certified == load_pem_private_key(key, password=None).public_key()
