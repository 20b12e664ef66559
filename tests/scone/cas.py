"""Does with a session what the vendor's manual says CAS does, but for attesting anything."""

import ipaddress
import json
import re
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from pubsub_proxy.identity.authority import Certified, common_name, key_pem

SCHEMA = json.loads(Path(__file__).with_name("session.schema.json").read_text())
REFERENCE = re.compile(r"\$\$SCONE::([\w-]+):(\w+)\$\$")

_USAGES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}


def by_name(entries):
    named = {entry["name"]: entry for entry in entries}
    assert len(named) == len(entries), "a name is repeated"
    return named


class Cas:
    def __init__(self, text):
        # SCONE's command line would take any other dollar sign for a variable.
        assert "$" not in REFERENCE.sub("", text)
        self.session = yaml.safe_load(text)
        jsonschema.validate(self.session, SCHEMA)
        self.services, self.images, self.secrets, self.volumes = (
            by_name(self.session.get(part, []))
            for part in ("services", "images", "secrets", "volumes")
        )
        self._values = {}
        for name in self.services:
            self.files(name)
            assert all(mount["name"] in self.volumes for mount in self.mounts(name))

    def mounts(self, service):
        return self._image(service).get("volumes", [])

    def files(self, service):
        injected = self._image(service)["injection_files"]
        return {each["path"]: REFERENCE.sub(self._format, each["content"]) for each in injected}

    def secrets_of(self, service):
        """Each that it is given, with the form."""
        return set(REFERENCE.findall(json.dumps([self.services[service], self._image(service)])))

    def public(self, name):
        assert self.secrets[name].get("export_public")
        return self._value(name).public_pem()

    def _image(self, service):
        return self.images[self.services[service]["image_name"]]

    def _format(self, reference):
        name, form = reference.groups()
        match self.secrets[name]["kind"], form:
            case "binary", "hex":
                return self._value(name).hex()
            case "x509" | "x509-ca", "crt":
                return self._value(name).public_pem().decode()
            case "x509" | "x509-ca", "privatekey":
                return key_pem(self._value(name).key).decode()
            case "x509", "chain":
                return self._value(self.secrets[name]["issuer"]).public_pem().decode()
        raise AssertionError(f"{name} has no form {form}")

    def _value(self, name):
        if name not in self._values:
            secret = self.secrets[name]
            if secret["kind"] == "binary":
                self._values[name] = secrets.token_bytes(secret["size"])
            elif secret["kind"] == "private-key":
                assert secret["key_type"] == "P-256"
                self._values[name] = ec.generate_private_key(ec.SECP256R1())
            else:
                self._values[name] = self._certify(secret)
        return self._values[name]

    def _certify(self, secret):
        key, subject = self._value(secret["private_key"]), common_name(secret["common_name"])
        issuer = self._value(secret["issuer"]) if "issuer" in secret else None
        signer, is_ca = issuer.key if issuer else key, secret["kind"] == "x509-ca"
        now, unused = datetime.now(UTC), [False] * 4
        builder = x509.CertificateBuilder(
            issuer_name=issuer.certificate.subject if issuer else subject,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(minutes=1),
            not_valid_after=now + timedelta(days=1),
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        extensions = [
            x509.KeyUsage(True, *unused, is_ca, is_ca, False, False),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        ]
        if "endpoint" in secret:
            extensions.append(x509.ExtendedKeyUsage([_USAGES[secret["endpoint"]]]))
        if "san" in secret:
            extensions.append(x509.SubjectAlternativeName(list(map(_name, secret["san"]))))
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return Certified(builder.sign(signer, hashes.SHA256()), key)


def _name(entry):
    kind, _, value = entry.partition(":")
    return x509.DNSName(value) if kind == "dns" else x509.IPAddress(ipaddress.ip_address(value))
