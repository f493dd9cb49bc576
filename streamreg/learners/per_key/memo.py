"""What a key's prediction leaves for a late label, so that its lanes are judged on what they predicted then.

Under softmax it has the first seven classes, and all others as one.
"""

from streamreg.learners.base import Event
from streamreg.learners.losses import softmax
from streamreg.learners.per_key.state import Scope
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, floats, load, total

HELD_CLASSES = WIDTH
_OUTPUTS, _FALLBACK_PART, _GLOBAL_MARGIN, _FIGURES = range(4)
"""These figures come first. Then each output has its margin, its gap and its lanes' margins."""
_PER_OUTPUT = 2 + WIDTH


def key_memo_size(task: str) -> int:
    return _FIGURES + _PER_OUTPUT * (HELD_CLASSES if task == "multiclass" else 1)


@jitable
def _memo(scope: Scope, event: Event) -> Pointer:
    """The key's part of the memo, which follows the global model's."""
    return event.memo + scope.keys.memo_start


@jitable
def has_held_margins(scope: Scope, event: Event) -> bool:
    """Whether this is a late label whose key had a model when the event came. `--horizon 0` ignores memos."""
    is_late = event.has_memo and event.label == event.label
    return bool(is_late and scope.model.horizon != 0 and _memo(scope, event)[_OUTPUTS] > 0)


@jitable
def held_global_margin(scope: Scope, event: Event) -> float:
    return float(_memo(scope, event)[_GLOBAL_MARGIN] - scope.model.origin)


@jitable
def write_memo(scope: Scope, event: Event, is_known: bool) -> None:
    """`is_known` is whether the key had a model."""
    memo, work, origin = _memo(scope, event), scope.work, scope.model.origin
    outputs = min(scope.model.outputs, HELD_CLASSES)
    memo[_OUTPUTS], memo[_FALLBACK_PART] = outputs * is_known, work.fallback_part
    memo[_GLOBAL_MARGIN] = work.global_margins[0] + origin
    for k in range(outputs):
        margin, gap, own = work.margins[k], work.gaps[k], memo + (_FIGURES + k * _PER_OUTPUT)
        lanes = work.lane_margins[k] + origin
        if k + 1 == HELD_CLASSES < scope.model.outputs:
            lanes = softmax(work.lane_margins + k, work.curvatures, scope.model.outputs - k)
            margin, gap = total(lanes * work.shares), 0.0
        own[0], own[1] = margin + origin, gap
        work.gradients[0] = lanes  # A memo is not aligned for vectors, so they are copied a float at a time.
        for lane in range(WIDTH):
            own[2 + lane] = floats(work.gradients)[lane]


@jitable
def read_memo(scope: Scope, event: Event) -> tuple[int, float]:
    """Fill the work's held margins and gaps. Returns how many outputs they have, and the fallback's part."""
    memo, work, origin = _memo(scope, event), scope.work, scope.model.origin
    outputs = min(int(memo[_OUTPUTS]), scope.model.outputs)
    for k in range(outputs):
        own = memo + (_FIGURES + k * _PER_OUTPUT)
        work.held_margins[k], work.held_gaps[k] = own[0] - origin, own[1]
        work.held_lanes[k] = load(own + 2, 0, WIDTH) - origin
    return outputs, memo[_FALLBACK_PART]
