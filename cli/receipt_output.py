from .output import format_count, print_result
lazy from ..schemas.reports import AnchorChange, Receipt

_MAX_PRINTED_ITEMS = 10  # of each kind


def print_receipt(summary: str, receipt: Receipt) -> None:
    id_lists = [
        f"{kind} {', '.join(ids[:_MAX_PRINTED_ITEMS])}"
        for kind, ids in (("batch", receipt.batches), ("change", receipt.changes))
        if ids
    ]
    print_result(summary + (f" ({'; '.join(id_lists)})" if id_lists else ""))
    for warning in receipt.warnings[:_MAX_PRINTED_ITEMS]:
        print_result(f"Warning: {warning}")
    if receipt.repeats:
        print_result(f"{format_count(receipt.repeats, 'shot')} had been taught before, and changed nothing")
    for reason, count in list(receipt.refused.items())[:_MAX_PRINTED_ITEMS]:
        print_result(f"Refused {format_count(count, 'shot')}: {reason}")
    for label, similar_labels in list(receipt.confusable.items())[:_MAX_PRINTED_ITEMS]:
        print_result(f"{label} is easily confused with {', '.join(similar_labels)}")
    print_anchor_changes(receipt.anchor_changes)
    for site, version in receipt.versions.items():
        if version:
            print_result(f"Site {site} is live with model version {version}")


def print_anchor_changes(changes: list[AnchorChange]) -> None:
    for change in changes[:_MAX_PRINTED_ITEMS]:
        print_result(f"Anchor {change}")
    if len(changes) > _MAX_PRINTED_ITEMS:
        print_result("More anchors have changed. For a live site, `fewfix health` lists them all.")
