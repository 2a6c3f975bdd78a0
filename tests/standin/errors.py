"""Ways for a call to end badly."""


class AwsError(Exception):
    """An error reply. A hook may raise one."""

    def __init__(self, code: str, message: str, status: int = 400):
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


class Crash(BaseException):
    """Raised by a hook, it comes out of the boto3 call and passes every `except Exception`."""


class LostReplyError(Exception):
    """The connection closes with no reply."""


def invalid(message: str) -> AwsError:
    return AwsError("ValidationException", message)


def not_served(what: str) -> AwsError:
    return AwsError("NotServedByStandIn", f"The stand-in does not serve {what}.")
