"""Errors whose message is meant for a person: the cause, then the fix."""


class LcmError(Exception):
    exit_code = 1


class InputError(LcmError):
    exit_code = 2


class NotFoundError(LcmError):
    exit_code = 3


class ConfigError(LcmError):
    exit_code = 4


class StoreError(LcmError):
    exit_code = 5
