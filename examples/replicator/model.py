"""What a Replication's users may state, and what they are told."""

from pydantic import BaseModel, Field


class ReplicationSpec(BaseModel):
    secret: str = Field(description="The name of a Secret in this namespace.")
    namespace_selector: str = Field(alias="namespaceSelector", description="As for kubectl --selector.")


class ReplicationStatus(BaseModel):
    namespaces: list[str] = Field(description="Where the copies are.")
