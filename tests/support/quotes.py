"""Quotes in Intel's format from a made-up platform, under a root that only tests trust.

They let a test choose what a quote says. Nothing in the product can be told to accept them.
"""

from __future__ import annotations

import hashlib
import json
import struct
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

MRENCLAVE = "ab" * 32
_QE_VENDOR = bytes.fromhex("939a7233f79c4ca9940a0db3957f0607")
_SGX_OID = bytes.fromhex("2a864886f84d010d01")  # 1.2.840.113741.1.13.1
_FMSPC, _QE_SIGNER, _SVN = bytes(range(6)), bytes(range(32)), 7
_NAMES = "root", "platforms", "platform", "tcb", "attesting"
# The same in every process, so that one can make quotes for another.
_KEYS = {name: ec.derive_private_key(i, ec.SECP256R1()) for i, name in enumerate(_NAMES, 1000)}
_NOW = datetime.now(timezone.utc)
_START, _END = _NOW - timedelta(days=2), _NOW + timedelta(days=2)


def quote(report_data, mrenclave=MRENCLAVE, *, debug=False):
    header = struct.pack("<HHIHH16s20x", 3, 2, 0, _SVN, _SVN, _QE_VENDOR)
    signed = header + _report(bytes.fromhex(mrenclave), report_data, debug)
    attesting = _KEYS["attesting"].public_key().public_numbers()
    key = attesting.x.to_bytes(32, "big") + attesting.y.to_bytes(32, "big")
    extra = bytes(32)
    qe_report = _report(bytes(32), hashlib.sha256(key + extra).digest(), debug=False)
    chain = _chain("platform", "platforms", "root").encode()
    proof = _sign("attesting", signed) + key + qe_report + _sign("platform", qe_report)
    proof += struct.pack("<H32sHI", len(extra), extra, 5, len(chain)) + chain
    return signed + struct.pack("<I", len(proof)) + proof


def collateral(tcb="UpToDate", until=_END):
    dates = {"issueDate": _time(_START), "nextUpdate": _time(until), "tcbEvaluationDataNumber": 1}
    versions = {"sgxtcbcomponents": [{"svn": _SVN}] * 16, "pcesvn": _SVN}
    level = {"tcb": versions, "tcbDate": _time(_START), "tcbStatus": tcb}
    platform = {"id": "SGX", "version": 3, "fmspc": _FMSPC.hex(), "pceId": "0000", "tcbType": 0}
    quoting = {
        "id": "QE",
        "version": 2,
        "miscselect": "00" * 4,
        "miscselectMask": "00" * 4,
        "attributes": "00" * 16,
        "attributesMask": "00" * 16,
        "mrsigner": _QE_SIGNER.hex(),
        "isvprodid": 1,
        "tcbLevels": [{**level, "tcb": {"isvsvn": _SVN}, "tcbStatus": "UpToDate"}],
    }
    document = {
        "root_ca_crl": _crl("root", until),
        "pck_crl": _crl("platforms", until),
        "pck_crl_issuer_chain": _chain("platforms", "root"),
    }
    for name, part in ("tcb_info", {**platform, "tcbLevels": [level]}), ("qe_identity", quoting):
        text = document[name] = json.dumps({**part, **dates}, separators=(",", ":"))
        document[f"{name}_signature"] = _sign("tcb", text.encode()).hex()
        document[f"{name}_issuer_chain"] = _chain("tcb", "root")
    return document


def collateral_file(folder: Path, **options):
    path = folder / "collateral.json"
    path.write_text(json.dumps(collateral(**options)))
    return path


def verify_under_our_root(raw, given, now_s):
    """To stand in for `dcap_qvl.verify`. It makes all the same checks."""
    import dcap_qvl

    root = _certificate("root").public_bytes(serialization.Encoding.DER)
    return dcap_qvl.verify_with_root_ca(raw, given, root, now_s)


def _report(mrenclave, report_data, debug):
    layout = "<16s4x28x16s32s32x32s96xHH60x64s"
    flags = b"\x07" if debug else b"\x05"
    return struct.pack(layout, bytes(16), flags, mrenclave, _QE_SIGNER, 1, _SVN, report_data)


def _sign(name, data):
    r, s = utils.decode_dss_signature(_KEYS[name].sign(data, ec.ECDSA(hashes.SHA256())))
    return r.to_bytes(32, "big") + s.to_bytes(32, "big")


def _name(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Made-up {name}")])


def _certificate(name):
    issuer = "platforms" if name == "platform" else "root"
    key, serial = _KEYS[name].public_key(), x509.random_serial_number()
    builder = x509.CertificateBuilder(_name(issuer), _name(name), key, serial, _START, _END)
    builder = builder.add_extension(x509.BasicConstraints(name in _NAMES[:2], None), critical=True)
    if name == "platform":
        oid = x509.ObjectIdentifier("1.2.840.113741.1.13.1")
        builder = builder.add_extension(x509.UnrecognizedExtension(oid, _facts()), critical=False)
    return builder.sign(_KEYS[issuer], hashes.SHA256())


def _facts():
    """What a platform's certificate says of it, in DER."""

    def der(tag, body):
        return bytes([tag, *([0x81] if len(body) > 127 else []), len(body)]) + body

    def entry(arcs, tag, body):
        return der(0x30, der(6, _SGX_OID + bytes(arcs)) + der(tag, body))

    tcb = entry([2, 17], 2, bytes([_SVN])) + entry([2, 18], 4, bytes([_SVN] * 16))
    ids = entry([1], 4, bytes(16)) + entry([3], 4, bytes(2)) + entry([4], 4, _FMSPC)
    return der(0x30, ids + entry([2], 0x30, tcb) + entry([5], 10, b"\0"))


def _chain(*names):
    pems = (_certificate(name).public_bytes(serialization.Encoding.PEM) for name in names)
    return b"".join(pems).decode()


def _crl(issuer, until):
    builder = x509.CertificateRevocationListBuilder(_name(issuer), _START, until)
    signed = builder.add_extension(x509.CRLNumber(1), False).sign(_KEYS[issuer], hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.DER).hex()


def _time(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


if __name__ == "__main__":
    sys.stdout.buffer.write(quote(bytes.fromhex(sys.argv[1]), sys.argv[2]))
