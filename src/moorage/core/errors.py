"""The error that clients and users see, and the codes of the failed model requests that the host can mend."""

# These error codes change what the next request contains.
NO_IMAGES = "images_unsupported"
MANY_IMAGES = "too_many_images"
BAD_REASONING = "reasoning_refused"
OVERFLOW = "context_overflow"
LIKELY_OVERFLOW = "likely_overflow"
BAD_REPLY = "bad_reply"
QUIRK = "option_refused"


class MoorageError(Exception):
    """A refusal or failure with a stable `code` for programs and a `message` for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
