"""What a Shop's users may state."""

from pydantic import BaseModel, Field


class ShopSpec(BaseModel):
    image: str
    shards: int = Field(1, ge=0, le=100)
    settings: dict[str, str] = {}
