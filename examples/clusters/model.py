"""What a RemoteApp's users may state."""

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

UNCHANGING = {"rule": "self == oldSelf", "message": "a change would leave the old objects behind"}


class RemoteAppSpec(BaseModel, alias_generator=to_camel):
    kubeconfig_secret: str = Field(
        description="The name of a Secret in this namespace, with the key kubeconfig. "
        "If it comes to name another cluster, the objects in the old one stay there."
    )
    namespace: str = Field(
        description="The namespace in that cluster. "
        "The kubeconfig's user needs get, list, create, patch and delete on configmaps and deployments there.",
        json_schema_extra={"x-kubernetes-validations": [UNCHANGING]},
    )
    image: str
    settings: dict[str, str] = {}
    interval_seconds: int = Field(60, ge=1)
