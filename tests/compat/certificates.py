"""Certificates good, old and bad, made by the `openssl` command. Each is NAME.crt, with its key in NAME.key."""

import shutil
from dataclasses import dataclass

import servers
from support import HOST, run

P256 = "ec -pkeyopt ec_paramgen_curve:P-256"
AUTHORITY = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign"
LOCAL = f"-addext subjectAltName=DNS:localhost,IP:{HOST}"
EXPIRED = "-not_before 20200101000000Z -not_after 20210101000000Z"
PASSPHRASE = "open sesame"


@dataclass(frozen=True)
class Recipe:
    options: str = ""
    # None signs it with its own key.
    issuer: str | None = "root"
    key: str = P256
    # Its own name if None.
    subject: str | None = None


RECIPES = {
    "root": Recipe(AUTHORITY, None),
    "other-root": Recipe(AUTHORITY, None),
    "expired-root": Recipe(f"{AUTHORITY} {EXPIRED}", None),
    "v1-root": Recipe("-x509v1", None),
    "rsa-root": Recipe(AUTHORITY, None, "rsa:2048"),
    "no-authority": Recipe("-addext basicConstraints=CA:FALSE", None),
    "no-signer": Recipe("-addext basicConstraints=CA:TRUE -addext keyUsage=digitalSignature", None),
    "childless-root": Recipe("-addext basicConstraints=CA:TRUE,pathlen:0", None),
    "narrow-root": Recipe(f"{AUTHORITY} -addext nameConstraints=permitted;DNS:example.com", None),
    "intermediate": Recipe(AUTHORITY),
    "expired-intermediate": Recipe(f"{AUTHORITY} {EXPIRED}"),
    "forbidden-intermediate": Recipe(AUTHORITY, "childless-root"),
    "server": Recipe(LOCAL),
    "client": Recipe(),
    "self-signed": Recipe(f"{LOCAL} -addext basicConstraints=CA:TRUE", None),
    "self-signed-leaf": Recipe(f"{LOCAL} -addext basicConstraints=CA:FALSE", None),
    "stranger": Recipe(LOCAL, "other-root"),
    "expired": Recipe(f"{LOCAL} {EXPIRED}"),
    "future": Recipe("-not_before 20900101000000Z -not_after 20910101000000Z"),
    "v1": Recipe("-x509v1", subject="/CN=localhost"),
    "name-in-subject": Recipe(subject="/CN=localhost"),
    "address-in-subject": Recipe(subject=f"/CN={HOST}"),
    "name-only": Recipe("-addext subjectAltName=DNS:localhost"),
    "elsewhere": Recipe("-addext subjectAltName=DNS:redis.example.com", subject="/CN=localhost"),
    "name-beside-address": Recipe("-addext subjectAltName=IP:192.0.2.1", subject="/CN=localhost"),
    "subject-inside-constraints": Recipe(issuer="narrow-root", subject="/CN=redis.example.com"),
    "subject-outside-constraints": Recipe(issuer="narrow-root", subject="/CN=redis.example.org"),
    "wildcard": Recipe("-addext subjectAltName=DNS:*.example.com"),
    "netscape-server": Recipe("-addext nsCertType=server"),
    "netscape-client": Recipe("-addext nsCertType=client"),
    "for-servers": Recipe(f"{LOCAL} -addext extendedKeyUsage=serverAuth"),
    "for-clients": Recipe(f"{LOCAL} -addext extendedKeyUsage=clientAuth"),
    "for-encipherment": Recipe("-addext keyUsage=keyEncipherment", key="rsa:2048"),
    "unknown-extension": Recipe("-addext 1.2.3.4=critical,ASN1:NULL"),
    "rsa-1024": Recipe(LOCAL, key="rsa:1024"),
    "rsa-2048": Recipe(LOCAL, key="rsa:2048"),
    "rsa-pss": Recipe(LOCAL, key="rsa-pss -pkeyopt rsa_keygen_bits:2048"),
    "p-384": Recipe(LOCAL, key="ec -pkeyopt ec_paramgen_curve:P-384"),
    "p-521": Recipe(LOCAL, key="ec -pkeyopt ec_paramgen_curve:P-521"),
    "ed25519": Recipe(LOCAL, key="ed25519"),
    "sha-1": Recipe(f"{LOCAL} -sha1"),
    "sha-512": Recipe(f"{LOCAL} -sha512"),
    "pss-signed": Recipe("-sigopt rsa_padding_mode:pss", "rsa-root"),
    "alice": Recipe(),
    "Alice": Recipe(),
    "nameless": Recipe(subject="/O=alice"),
    "two-names": Recipe(subject="/CN=alice/CN=bob"),
    "false-alice": Recipe(issuer="other-root", subject="/CN=alice"),
}
# `under-NAME` is an ordinary certificate that NAME has signed.
RECIPES |= {
    f"under-{name}": Recipe(LOCAL, name)
    for name in [*RECIPES]
    if name.endswith(("-root", "intermediate")) or name in ("no-authority", "no-signer", "client")
}


def make_all(folder):
    """Also makes the other kinds of file that a TLS setting may name."""

    def openssl(words, *more):
        # Redis's copy is recent enough to backdate a certificate.
        run([servers.find("redis", "openssl"), *words.split(), *more], cwd=folder)

    for name, recipe in RECIPES.items():
        signer = f"-CA {recipe.issuer}.crt -CAkey {recipe.issuer}.key" if recipe.issuer else ""
        request = f"req -config /dev/null -x509 -newkey {recipe.key} -noenc -keyout {name}.key -out {name}.crt"
        openssl(f"{request} -subj {recipe.subject or f'/CN={name}'} {signer} {recipe.options}")

    secret = ("-passout", f"pass:{PASSPHRASE}")
    openssl("pkey -in server.key -aes256 -out encrypted.key", *secret)
    openssl("pkey -in server.key -aes256 -traditional -out encrypted-traditional.key", *secret)
    openssl("pkey -in server.key -traditional -out traditional.key")
    openssl("pkey -in server.key -outform DER -out der.key")
    openssl("x509 -in server.crt -outform DER -out der.crt")
    openssl("x509 -in server.crt -text -out annotated.crt")
    openssl("x509 -in root.crt -addtrust clientAuth -out trusted-root.crt")
    openssl("x509 -in root.crt -addreject clientAuth -out rejected-root.crt")
    openssl("genpkey -genparam -algorithm DH -pkeyopt group:ffdhe3072 -out dh.pem")
    openssl("dhparam -out small-dh.pem 512")
    (folder / "windows.crt").write_bytes(b"\xef\xbb\xbf" + (folder / "server.crt").read_bytes().replace(b"\n", b"\r\n"))
    (folder / "empty").touch()
    for name in ("hashed", "unhashed"):
        (folder / name).mkdir()
        shutil.copy(folder / "root.crt", folder / name)
    openssl("rehash hashed")


def path(folder, names):
    """The path of a file. With `+` between several names, it is a new file that holds them all."""
    if "+" in names:
        (folder / names).write_bytes(b"".join((folder / name).read_bytes() for name in names.split("+")))
    return str(folder / names)


def flags(folder, prefix, settings):
    """`{"cert_file": "a.crt"}` as `--PREFIX-cert-file FOLDER/a.crt`. A setting that is None is left out."""
    words = []
    for name, value in settings.items():
        if value is not None:
            is_path = name.endswith(("_file", "_dir"))
            words += [f"--{prefix}-{name.replace('_', '-')}", path(folder, value) if is_path else value]
    return words


def identity(name, *chain):
    """The settings that show a certificate, followed by others."""
    return {"cert_file": "+".join(f"{link}.crt" for link in (name, *chain)), "key_file": f"{name}.key"}
