"""Obvious credentials, which memory refuses: it would hand them to a model in every later session."""

import functools
import re

# A value of some length with letters and digits, which "password: see the vault" does not have.
_VALUE = r"""["'`*]*(?![$<{%]|\w{1,20}://)(?=[!-~]{0,64}[0-9])(?=[!-~]{0,64}[a-z])[!-~]{7}"""
_PATTERNS = {
    "a private key": r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY",
    "an API key": (
        r"(?<![A-Za-z0-9-])(?:sk-(?=[\w-]{0,200}[0-9A-Z])[\w-]{20}|[sr]k_live_\w{16}|(?:AKIA|ASIA)[0-9A-Z]{16}"
        r"|AIza[\w-]{35}|gh[pousr]_\w{30}|github_pat_\w{20}|glpat-[\w-]{20}|xox[abprs]-[\w-]{10}"
        r"|(?:hf|npm)_[A-Za-z0-9]{30}|whsec_\S{20})"
    ),
    "a signed token": r"(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8}|Bearer (?=\S{0,200}[0-9])[\w.~+/-]{20}",
    "a URL with a password": r"://[^\s/:@]{0,200}:(?![$<{%*]|password@)[^\s/@]{3,200}@",
    "a password or a secret": (
        r"(?i:(?:password|passwd|passphrase|secret|(?:api|secret|access|private)[ _-]?(?:key|token)|[_ ]token"
        r"""|密码|密钥|口令)["'`*]{0,3} {0,3}(?:[:=\uff1a是为]|is:? )[* ]{0,4}""" + _VALUE + ")"
    ),
}


def credential_in(text: str) -> str | None:
    """What kind it is. Never the credential itself, which would end up in an error."""
    return next((kind for kind, pattern in _compiled().items() if pattern.search(text)), None)


@functools.cache
def _compiled() -> dict[str, re.Pattern[str]]:
    return {kind: re.compile(pattern, re.ASCII) for kind, pattern in _PATTERNS.items()}
