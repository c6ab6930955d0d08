"""The errors that users see. Anything else that escapes is a bug in OptiML."""


class OptimlError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class InputError(OptimlError, ValueError):
    """The source, the arguments or the options cannot be used as they are."""


class NothingWritten(InputError):
    """The original changes none of its buffers."""


class UnsupportedError(OptimlError):
    """The input may be fine, but it cannot be built or checked on this machine."""


class AwaitingReplies(OptimlError):
    """`generate` with model="ask" has no result yet, because its first kernels are still to be told."""
