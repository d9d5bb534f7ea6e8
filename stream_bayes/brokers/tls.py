"""Why a server's certificate was refused, in words that say what to do."""

import ssl

# OpenSSL's X509_V_ERR codes. Only its strict mode gives the first set.
_AGAINST_THE_STANDARD = (78, *range(80, 95))
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)
_ANOTHER_NAME = (62, 64)


def certificate_fault(error: BaseException | None, trust_with: str) -> str | None:
    """None unless a certificate caused the error. It names no host, which may be a secret."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None if error is None else certificate_fault(error.__context__, trust_with)
    if error.verify_code in _ANOTHER_NAME:
        return "its certificate was issued for another host name"
    fault = f"its certificate is not accepted ({error.verify_message})"
    if error.verify_code in _AGAINST_THE_STANDARD:
        return (
            f"{fault}. Python 3.13 and later check certificates more strictly than earlier "
            "versions and curl do. Have the certificate, or its authority's, issued again as "
            "RFC 5280 asks"
        )
    if error.verify_code in _UNKNOWN_AUTHORITY:
        return f"{fault}. Give its authority as {trust_with}"
    return fault
