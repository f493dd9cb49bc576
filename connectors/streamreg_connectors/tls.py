"""TLS for a client, set up by a family of options such as --kafka-ca, --kafka-cert and --kafka-key."""

from typing import TYPE_CHECKING, NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_base.options import read_secret

if TYPE_CHECKING:  # Every command loads this module for its options, and most need no TLS.
    import ssl


class TlsFiles(NamedTuple):
    prefix: str
    """Of the options' names, for messages."""
    ca: str | None
    cert: str | None
    key: str | None
    password_file: str | None
    password_variable: str

    def context(self) -> "ssl.SSLContext":
        """Reads the files anew, as they may have been rotated."""
        import ssl

        doing = f"read {self.prefix}-ca {quoted(self.ca or '')}"
        try:
            context = ssl.create_default_context(cafile=self.ca)
            # From 3.13 on, Python demands extensions that `openssl req -x509` omits, and that other clients do not.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self.cert:
                doing = f"load {self.prefix}-cert {quoted(self.cert)} with its key and ${self.password_variable}"
                # Given no password at all, OpenSSL would ask for one on the terminal.
                password = read_secret(self.password_file, self.password_variable) or ""
                context.load_cert_chain(self.cert, self.key, password)
        except OSError as error:
            raise UsageError(f"cannot {doing}: {error.strerror or error}") from None
        return context

    def advice(self, error: object) -> str | None:
        """What to check, if the error is TLS's refusal and not just a lost connection."""
        import ssl

        if isinstance(error, ssl.SSLCertVerificationError) and self.ca:
            return f"check the host's name, and that its certificate is current and signed by {self.prefix}-ca"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"check the host's name, and give its authority's certificate as {self.prefix}-ca"
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            return f"check that this port speaks TLS, and whether it needs {self.prefix}-cert"
        return None
