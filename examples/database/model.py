"""What a Database's users may state."""

from pydantic import BaseModel, Field


class DatabaseSpec(BaseModel):
    image: str
    replicas: int = Field(1, ge=1, le=9)
    login: str = Field(description="The name of a Secret in this namespace.")
    backup_to: str = Field(alias="backupTo", description="Where the last backup goes.")
    storage: str = Field(
        "1Gi", pattern=r"^[1-9][0-9]*[MGT]i$", description="For each replica. It can only grow."
    )
    storage_class: str | None = Field(None, alias="storageClass")
    users: list[str] = []
    restore: str | None = Field(None, description="A snapshot to load into an empty database.")
