"""What a Database's users may state."""

from pydantic import BaseModel, Field


class DatabaseSpec(BaseModel):
    image: str
    replicas: int = Field(1, ge=1, le=9)
    login: str = Field(description="The name of a Secret in this namespace.")
    backup_to: str = Field(alias="backupTo", description="Where the last backup goes.")
