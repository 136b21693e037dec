"""Detects other NetworkPolicies that give sandboxes more access.

NetworkPolicies are additive, so any policy that selects a sandbox and allows traffic extends its access.
"""

from collections.abc import Mapping

from kernelyard_operator.cluster.kinds import KubeObject

# The value None means that the label's value differs between sandboxes.
Labels = Mapping[str, str | None]


def _can_match_requirement(key: str, operator: str, values: list[str], labels: Labels) -> bool:
    match operator:
        case "In":
            return key in labels and labels[key] in (None, *values)
        case "NotIn":
            return labels.get(key) not in values
        case "Exists":
            return key in labels
    return key not in labels


def can_select(selector: KubeObject, labels: Labels) -> bool:
    requirements = [(key, "In", [value]) for key, value in selector.get("matchLabels", {}).items()]
    requirements += [
        (requirement["key"], requirement["operator"], requirement.get("values", []))
        for requirement in selector.get("matchExpressions", ())
    ]
    return all(_can_match_requirement(*requirement, labels) for requirement in requirements)


def grants_extra_access(other_policy: KubeObject, profile_policy: KubeObject, sandbox_labels: list[Labels]) -> bool:
    """Returns whether `other_policy` can select a sandbox, and has a rule that `profile_policy` lacks."""
    other_spec, profile_spec = other_policy["spec"], profile_policy["spec"]
    has_extra_rule = any(
        rule not in profile_spec[direction] and {} not in profile_spec[direction]
        for direction in map(str.lower, other_spec["policyTypes"])
        for rule in other_spec.get(direction, ())
    )
    return has_extra_rule and any(can_select(other_spec.get("podSelector", {}), labels) for labels in sandbox_labels)
