"""Matches texts against every rule, and puts the root cause first."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose import excerpts, forecasts, index, rules, signs, text
from accel_magic.diagnose.children import pools, ranks
from accel_magic.diagnose.children.advice import outside_the_kernel
from accel_magic.diagnose.children.evidence import about_memory
from accel_magic.diagnose.children.reports import Reports
from accel_magic.diagnose.children.steps import childs_workload
from accel_magic.diagnose.findings import Finding, FixKind, has, word
from accel_magic.diagnose.json_logs import unwrapped
from accel_magic.diagnose.mentions import without_mentions
from accel_magic.diagnose.rule import Match, Rank, Rule
from accel_magic.diagnose.setup import on_amd
from accel_magic.diagnose.setup.fitting import fitted
from accel_magic.diagnose.setup.quick_checks import with_quick_checks
from accel_magic.diagnose.signs import Hit
from accel_magic.diagnose.systems import is_hosted, system_of
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure

RULES: dict[str, Rule] = {
    module.RULE.code: module.RULE
    for found in pkgutil.iter_modules(rules.__path__)
    if (module := importlib.import_module(f"{rules.__name__}.{found.name}"))
}
_SIGNS = [(rule, sign) for rule in RULES.values() for sign in rule.signs]
_INDEX = index.Index(sign.anchor for _, sign in _SIGNS)
_TRACEBACK = "Traceback (most recent call last)"
_ONLY_A_RESTART = "every later CUDA call fails, and only a restart helps"
_MEMORY = ("host-oom", "device-oom")
_ECHOES = ("collective-failure", "process-died")
_FIRST_RANK = -1  # the order of its text, which comes before all others


class _Found(NamedTuple):
    hit: Hit
    evidence: Evidence
    order: int


def diagnose(chain: Iterable[Evidence]) -> list[Diagnosis]:
    """Explain texts that belong together, root cause first. An earlier text wins a tie."""
    return list(map(word, resolve(chain)))


def resolve(chain: Iterable[Evidence]) -> list[Finding]:
    """The same, for a caller that has more to decide."""
    best: dict[str, _Found] = {}
    raised: dict[str, Rank] = {}
    broken_in: set[str] = set()
    unfulfilled: dict[str, _Found] = {}
    reports, of_the_job = Reports(), None
    for order, evidence in enumerate(_in_pieces(chain)):
        failure, of_the_job = evidence.failure, of_the_job or evidence
        reports.add(failure)
        for hit in _hits(evidence):
            code = hit.match.finding.code
            if hit.sign.foresees and not forecasts.may_have_come_true(hit.sign, failure):
                unfulfilled.setdefault(code, _Found(hit, evidence, order))
                continue
            if failure.origin == "exception":
                raised[code] = max(hit.sign.rank, raised.get(code, hit.sign.rank))
            if hit.sign.breaks_context:
                # An exception that quotes a traceback is passing on another process's error.
                relayed = failure.origin == "exception" and _TRACEBACK in failure.text
                broken_in.add("output" if relayed else failure.origin)
            if code not in best or _worth(hit) > _worth(best[code].hit):
                best[code] = _Found(hit, evidence, order)

    if any(found.hit.sign.rank is not Rank.WARNING for found in best.values()):
        best = unfulfilled | best  # something did go wrong

    ends = reports.ends if best or (of_the_job and of_the_job.failure.ranks) else []
    first = ranks.first_failure(ends, _is_echo)
    if first and of_the_job:
        of_the_rank = ranks.evidence_of(first, of_the_job)
        own = _ranks_own(of_the_rank, best)
        if first.is_hidden and first.end.traceback and not own:
            hidden = ranks.hidden_error(first, of_the_rank)
            return [ranks.naming(hidden, first, of_the_job.children)]
        if own or first.end.traceback:
            best = {code: found for code, found in best.items() if not _follows(found.hit)} | own
            broken_in &= {"exception"}  # a rank's context has gone with it

    death = None if first else _workers_death(best, reports)
    if death:  # its signal may speak of another trouble, as a kill does
        for hit in _hits(Evidence(Failure(death.report))):
            best.setdefault(hit.match.finding.code, best["process-died"]._replace(hit=hit))

    def precedence(found: _Found) -> tuple[bool, int, int, float]:
        # What was printed may have been dealt with, so it can explain only a vague exception.
        vague = raised.get(found.hit.match.finding.code, Rank.SYMPTOM) < Rank.ERROR
        return vague, -found.hit.sign.rank, found.order, found.hit.position

    ranked = sorted(best.values(), key=precedence)
    ranked = [found for found in ranked if found.hit.sign.rank > Rank.SYMPTOM] or ranked[:1]
    by_code: dict[str, Finding] = {}  # a resolver may arrive at another message's code
    for hit, evidence, order in ranked:
        if hit.sign.elsewhere:
            evidence = Evidence(evidence.failure, setup=evidence.setup)
        finding = _resolved(hit.match, evidence)
        if first and order == _FIRST_RANK:
            finding = ranks.naming(finding, first, evidence.children)
        elif death and _follows(hit) and finding.code in ("process-died", "host-oom"):
            finding = pools.naming(finding, death, evidence)
        elif not first and finding.code == "collective-failure":
            finding = ranks.without_a_cause(finding, ends)
        by_code.setdefault(finding.code, finding)
    findings = list(by_code.values())
    if not findings:
        return []
    # A library that fails in this kernel just after a printed assertion shares its context.
    if "exception" in broken_in or (broken_in and "library-init-failed" in raised):
        findings[0] = _needing_restart(findings[0], f"restart the kernel: {_ONLY_A_RESTART}")
    elif "text" in broken_in:
        findings[0] = _needing_restart(
            findings[0], f"in a notebook, restart the kernel: {_ONLY_A_RESTART}"
        )
    elif broken_in and ranked[0].hit.sign.breaks_context:
        note = f"if this came from the kernel and not from a script, {_ONLY_A_RESTART}"
        findings[0] = replace(findings[0], notes=(*findings[0].notes, note))
    return findings


def diagnose_stream(chunks: Iterable[str]) -> list[Diagnosis]:
    """Explain a log of any size, in bounded memory."""
    return diagnose(Evidence(Failure(piece)) for piece in text.in_pieces(chunks))


def _workers_death(best: dict[str, _Found], reports: Reports) -> pools.WorkerDeath | None:
    """Where a pool or a loader has reported one."""
    died = best.get("process-died")
    if died and has(died.hit.match.finding.fixes, FixKind.WORKERS_STACK):
        return pools.first_death(died.evidence, reports.crash)
    return None


def _is_echo(printed: str) -> bool:
    """Whether its only trouble is that other ranks did not answer."""
    hits = [hit for hit in _hits(Evidence(Failure(printed))) if hit.sign.rank >= Rank.WEAK]
    weak = (hit.sign.rank is Rank.WEAK and hit.match.finding.code in _ECHOES for hit in hits)
    return bool(hits) and all(weak)


def _follows(hit: Hit) -> bool:
    """Whether one rank's failure may be all that is behind it."""
    is_vague = hit.sign.rank < Rank.ERROR
    return is_vague and (hit.match.finding.code in _ECHOES or not hit.match.certain)


def _ranks_own(rank: Evidence, of_the_job: dict[str, _Found]) -> dict[str, _Found]:
    """The whole job's text may say more of the same trouble, as a device's assertion does."""
    hits: dict[str, list[Hit]] = {}
    for hit in _hits(rank):
        if hit.sign.rank is not Rank.WARNING:
            hits.setdefault(hit.match.finding.code, []).append(hit)
    for code in hits.keys() & of_the_job.keys():
        hits[code].append(of_the_job[code].hit)
    return {code: _Found(max(each, key=_worth), rank, _FIRST_RANK) for code, each in hits.items()}


def _resolved(match: Match, evidence: Evidence) -> Finding:
    if match.finding.code in _MEMORY:
        evidence = about_memory(evidence, was_killed=not match.certain)
        if evidence.failure.in_child and evidence.workload is None:
            evidence = replace(evidence, workload=childs_workload(evidence))
    located = replace(match.finding, location=evidence.failure.location)
    finding = _by_its_rule(match._replace(finding=located), evidence)
    return outside_the_kernel(finding) if evidence.failure.in_child else finding


def _by_its_rule(match: Match, evidence: Evidence) -> Finding:
    if evidence.system is None:
        failure = replace(evidence.failure, system=system_of(evidence.failure.text))
        evidence = replace(evidence, failure=failure)
    if finding := on_amd.resolve(match, evidence.setup):
        return fitted(finding, evidence.setup)
    finding = RULES[match.finding.code].resolve(match, evidence)
    finding = with_quick_checks(finding, evidence) if match.may_be_nvidia else finding
    return fitted(finding, evidence.setup, evidence.system, hosted=is_hosted(evidence.failure.text))


def _in_pieces(chain: Iterable[Evidence]) -> Iterator[Evidence]:
    for evidence in chain:
        whole = evidence.failure.text
        for piece in [whole] if len(whole) < 2**21 else text.in_pieces([whole]):
            printed = unwrapped(piece) if evidence.failure.origin == "text" else piece
            yield replace(evidence, failure=replace(evidence.failure, text=printed))


def _worth(hit: Hit) -> tuple[int, bool, int]:
    """Between two messages of one code: the surer, then the one that says more."""
    finding = hit.match.finding
    says_why = (
        finding.cause is not None or {"requested_bytes", "total_bytes"} <= finding.facts.keys()
    )
    return hit.sign.rank, says_why, len(finding.facts)


def _hits(evidence: Evidence) -> Iterator[Hit]:
    failure = evidence.failure
    # A line that says "Killed" may be a row of data, unless a program ran or a traceback shows.
    bare_words_count = not failure.may_be_data or _TRACEBACK in failure.text
    for reading in text.readings(failure.text, _INDEX.known_words):
        reading, anchors = excerpts.around_anchors(reading, _INDEX.possible_in(reading))
        if anchors:
            candidates = [
                (rule, sign)
                for rule, sign in _SIGNS
                if sign.anchor in anchors and (bare_words_count or not sign.line)
            ]
            lined = text.without_quoted_source(text.without_our_own(reading, RULES))
            lined = without_mentions(lined)
            flat = " ".join(lined.split())
            hits = (
                signs.find(rule, sign, lined, flat, failure.location) for rule, sign in candidates
            )
            found = (
                h for h in hits if h and RULES[h.match.finding.code].applies(h.match, evidence)
            )
            yield from sorted(found, key=lambda hit: hit.position)


def _needing_restart(finding: Finding, fix: str) -> Finding:
    return replace(
        finding,
        facts={**finding.facts, "restart_needed": True},
        fixes=(fix, *finding.fixes),
    )
