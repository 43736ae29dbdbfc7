"""Which series is reported: the corrected one, or the best whose lungs turn out whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lobenode.dicom_io.headers import Series
from lobenode.dicom_io.refusal import DeclinedError, NotAChestError
from lobenode.dicom_io.selection import Candidate
from lobenode.node.corrections import Correction, find_corrections, given_correction
from lobenode.node.examination import Examination, examine_stack
from lobenode.node.request import Request
from lobenode.reports.quality import note
from lobenode.reports.report import Finding, Region, Revision, Verdict

_MOST_SERIES_TRIED = 4
_MOST_PHASES = 10
_MOST_CORRECTIONS_TRIED = 3
_CLEARLY_DEEPER = 1.1
_EXPIRED_SHARE = 0.85
_NO_IMAGES = (
    "The CT images that the corrected SEG belongs to are not here, or have expired. Send that "
    "series again."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    inspired: Examination
    expired: Examination | None = None
    revision: Revision = field(default_factory=Revision)
    findings: tuple[Finding, ...] = ()


def choose(study: Sequence[Series], candidates: Sequence[Candidate], request: Request) -> Choice:
    if request.context.labels is not None:
        return _corrected(given_correction(request.context.labels), candidates, request)
    problems = []
    for _, correction in zip(
        range(_MOST_CORRECTIONS_TRIED), find_corrections(study, candidates), strict=False
    ):
        try:
            choice = _corrected(correction, candidates, request)
            break
        except DeclinedError as error:
            problems.append(str(error))
    else:
        try:
            choice = _automatic(candidates, request)
        except DeclinedError as error:
            if problems:
                raise DeclinedError(problems[0]) from error
            raise
    unused = [f"A corrected SEG was not used. {problem}" for problem in problems[:1]]
    findings = (
        Finding(code="correction_unused", verdict=Verdict.REVIEW, message=m) for m in unused
    )
    return replace(choice, findings=(*choice.findings, *findings))


def _corrected(correction: Correction, candidates: Sequence[Candidate], request: Request) -> Choice:
    fitting = [(c, s) for c in candidates for s in c.stacks if correction.fits(c.series, s)]
    if fitting:
        (candidate, stack), expired = fitting[0], None
        if len(fitting) > 1 or candidate.other_phases:
            # What does not name its images is of those that we would choose ourselves.
            named = {c.series.uid: c for c, _ in fitting}
            automatic = _automatic(list(named.values()), request)
            expired = automatic.expired
            if len(fitting) > 1:
                candidate, stack = (
                    named[automatic.inspired.series.uid or ""],
                    automatic.inspired.stack,
                )
        examination = examine_stack(candidate, stack, request, correction)
        return Choice(inspired=examination, expired=expired, revision=correction.revision)
    raise DeclinedError(_NO_IMAGES)


def _automatic(candidates: Sequence[Candidate], request: Request) -> Choice:
    """Headers only estimate what a series covers, so the next is tried if a lung is cut."""
    errors: list[tuple[Candidate, DeclinedError]] = []
    best = None
    for candidate in [item for item in candidates if item.stack][:_MOST_SERIES_TRIED]:
        try:
            choice = _deepest_breath(candidate, request)
        except DeclinedError as error:
            errors.append((candidate, error))
            continue
        if not choice.inspired.failed:
            return _against_deeper(choice, best.inspired.lungs_ml if best else 0)
        if best is None or choice.inspired.lungs_ml > best.inspired.lungs_ml:
            best = choice
    if best is not None:
        return best
    refusals = [f"{candidate.label}: {error}" for candidate, error in errors]
    refusals += [f"{c.label}: {c.reason}" for c in candidates if c.stack is None and c.is_ct]
    no_lungs = errors and all(isinstance(error, NotAChestError) for _, error in errors)
    kind = NotAChestError if no_lungs else DeclinedError
    raise kind("\n".join(refusals[:10]) or "The study holds no CT images.")


def _deepest_breath(candidate: Candidate, request: Request) -> Choice:
    """No header says which acquisition in a series is the inspiration, so the volumes do."""
    kept: list[Examination] = []
    largest_ml = 0.0
    for stack in candidate.stacks[:_MOST_PHASES]:
        try:
            kept.append(examine_stack(candidate, stack, request))
        except DeclinedError as error:
            problem = error
            continue
        largest_ml = max(largest_ml, kept[-1].lungs_ml)
        if len(kept) > 1 and _deeper(kept[-1], kept[0]):
            kept.insert(0, kept.pop())
        kept[1:] = sorted((e for e in kept[1:] if not e.failed), key=lambda e: e.lungs_ml)[:1]
    if not kept:
        raise problem
    inspired, shallowest = kept[0], kept[-1]
    paired = shallowest.lungs_ml < _EXPIRED_SHARE * inspired.lungs_ml
    choice = Choice(inspired=inspired, expired=shallowest if paired else None)
    return _against_deeper(choice, largest_ml)


def _against_deeper(choice: Choice, rejected_ml: float) -> Choice:
    if rejected_ml < _CLEARLY_DEEPER * choice.inspired.lungs_ml:
        return choice
    finding = Finding(
        code="deeper_breath_unusable",
        verdict=Verdict.REVIEW,
        message="A scan of a deeper breath lacks part of a lung, so these volumes are too low.",
        regions=tuple(Region),
    )
    return replace(choice, findings=(finding,))


def _deeper(one: Examination, other: Examination) -> bool:
    """By more than two reconstructions of one breath differ."""
    return (not one.failed, one.lungs_ml / 1.03) > (not other.failed, other.lungs_ml)


def with_expiratory_series(
    choice: Choice, candidates: Sequence[Candidate], request: Request
) -> Choice:
    inspired = choice.inspired
    others = [
        c for c in candidates if c.is_ct and c.expiratory and c.series.uid != inspired.series.uid
    ]
    if not others or inspired.failed or inspired.series.expiratory:
        return choice
    problem = others[0].reason
    for candidate in others[:2]:
        try:
            if candidate.stack is not None:
                return replace(choice, expired=examine_stack(candidate, candidate.stack, request))
        except DeclinedError as error:
            problem = str(error)
    finding = note("expiration_unusable", f"The expiratory series is not compared. {problem}")
    return replace(choice, findings=(*choice.findings, finding))
