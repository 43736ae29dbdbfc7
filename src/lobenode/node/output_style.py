"""Which objects a destination gets, and in what form."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from lobenode.dicom_io.seg_format import WRITABLE, SegSyntax, SegType
from lobenode.node.config_section import AnyCase, Section


class Output(StrEnum):
    """In the order of their series numbers."""

    SEG = "seg"
    SR = "sr"
    PDF = "pdf"
    IMAGE = "image"
    DENSITY_SEG = "density-seg"


class SegStyle(Section):
    type: Annotated[SegType, AnyCase] = SegType.BINARY
    transfer_syntax: Annotated[SegSyntax, AnyCase] = SegSyntax.EXPLICIT
    empty_frames: bool = True

    @model_validator(mode="after")
    def _writable(self) -> Self:
        if self.transfer_syntax not in WRITABLE[self.type]:
            raise ValueError(
                f"a {self.type} SEG cannot be written as {self.transfer_syntax}; it can as "
                + ", ".join(WRITABLE[self.type])
            )
        return self


class OutputStyle(Section):
    outputs: frozenset[Annotated[Output, AnyCase]] = Field(
        default=frozenset(Output) - {Output.DENSITY_SEG}, min_length=1
    )
    seg: SegStyle = SegStyle()
    series_number: int = Field(default=9001, ge=1, le=2**31 - 10)
    series_description: str = "Lung lobes"

    @field_validator("series_description")
    @classmethod
    def _fits(cls, words: str) -> str:
        if not (words.isascii() and words.isprintable() and len(words) <= 20) or "\\" in words:
            raise ValueError(
                "give at most 20 ASCII characters; the version and verdict follow them"
            )
        return words

    @property
    def style(self) -> "OutputStyle":
        """Without what a subclass adds, so that destinations of one style share their objects."""
        return OutputStyle(**{key: getattr(self, key) for key in OutputStyle.model_fields})
