"""From a claim's Bayesian evidence to its decision."""

import math
from collections.abc import Callable

from mptbayes.evidence.claims import ClaimEvidence, ScaledLogBF
from mptbayes.hypotheses.claims import Claim
from mptbayes.hypotheses.decisions import Decision, DecisionRule, Verdict, combine_verdicts
from mptbayes.hypotheses.parts import split_claim
from mptbayes.output.reports import phrases


def decide_claim(
    claim: Claim,
    evidence: ClaimEvidence,
    rule: DecisionRule,
    evaluate_part: Callable[[Claim], ClaimEvidence],
) -> Decision:
    """Apply the rule. The parts of a conjunction are evaluated only if the whole is supported."""
    verdict, text = _decide_jointly(claim, evidence, rule), _describe_evidence(evidence)
    for part in split_claim(claim) if verdict == "supported" else ():
        part_evidence = evaluate_part(part)
        verdict = combine_verdicts(verdict, [_decide_jointly(part, part_evidence, rule)])
        if verdict != "supported":
            text += f"; but its part {part} is not supported: {_describe_evidence(part_evidence)}"
            break
    description = (
        rule.describe_order_rule()
        if claim.ordinal
        else rule.describe_equality_rule(claim.n_equalities)
    )
    return Decision(verdict, description, _get_numbers(evidence), text)


def _decide_jointly(claim: Claim, evidence: ClaimEvidence, rule: DecisionRule) -> Verdict:
    if evidence.opposite is not None and evidence.probability is not None:
        return rule.decide_order(evidence.probability, *evidence.opposite)
    return rule.decide_equality(evidence.log_bf.value, evidence.log_bf.error, claim.n_equalities)


def _get_numbers(evidence: ClaimEvidence) -> dict[str, float]:
    names = ("log_bf", "error", "log_bf_narrow", "log_bf_wide")
    numbers = dict(zip(names, evidence.log_bf, strict=True))
    if evidence.probability is not None:
        numbers["probability"] = evidence.probability
    if evidence.opposite is not None:
        numbers["log_bf_opposite"] = evidence.opposite.value
    if evidence.null is not None:
        numbers["log_bf_null"] = evidence.null.value
    return numbers


def _describe_evidence(evidence: ClaimEvidence) -> str:
    parts = []
    if evidence.probability is not None:
        name = "posterior probability" + ("" if evidence.opposite else " of the inequalities")
        parts.append(phrases.probability(evidence.probability, name))
    if evidence.opposite is None:
        return "; ".join([_describe_log_bf(evidence.log_bf.negate(), ("BF₁₀", "BF₀₁")), *parts])
    log_bf = evidence.opposite.value
    opposite = ScaledLogBF(log_bf, evidence.opposite.error, log_bf, log_bf)
    parts.append(_describe_log_bf(opposite, ("BF against the opposite", "BF for the opposite")))
    if evidence.null is not None:
        parts.append(_describe_log_bf(evidence.null, ("BF against equality", "BF for equality")))
    return "; ".join(parts)


def _describe_log_bf(log_bf: ScaledLogBF, symbols: tuple[str, str]) -> str:
    if not math.isfinite(log_bf.error):
        return f"{symbols[0]} could not be estimated"
    return phrases.bayes_factor(log_bf.value, symbols, (log_bf.narrow, log_bf.wide))
