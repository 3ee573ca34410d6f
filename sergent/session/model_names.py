"""Storing a session's choice of model by name: `provider/model`, or a Router's `account/model`."""

from sergent.models.client import ModelClient, ModelError
from sergent.models.names import PROVIDERS, as_client
from sergent.models.routing import AccountModel, Route, router_of

# Without this prefix, removing an account called "openai" would send its sessions to OpenAI.
_ACCOUNT = "account:"


def name_to_store(name: str, own: ModelClient) -> str:
    """Check a model's name, and return its stored form.

    `own` is the Run's model. If that is a route, an account of its Router is preferred to a
    provider of the same name.
    """
    prefix = name.partition("/")[0]
    if not isinstance(own, Route) or (
        prefix in PROVIDERS and prefix not in router_of(own).accounts()
    ):
        as_client(name)
        return name
    try:
        AccountModel(router_of(own), None, None, name).current()
    except ModelError as error:
        raise ValueError(error.message) from None
    return _ACCOUNT + name


def client_named(stored: str, own: ModelClient) -> ModelClient:
    """Return the client for a name that `name_to_store` returned."""
    if not stored.startswith(_ACCOUNT):
        return as_client(stored)
    if not isinstance(own, Route):
        raise ValueError(
            f"This session's model is {stored}, and its Run's model is no Router's route. "
            "Choose another with configure(model=...)."
        )
    return AccountModel(router_of(own), None, None, stored.removeprefix(_ACCOUNT))
