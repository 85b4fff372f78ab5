"""Tells those who come from SciPy what its arguments are called here."""

import functools
from collections.abc import Callable

_INSTEAD = {
    "fun": "Call it `f`",
    "method": "Call it `optimizer`, or leave it out for L-BFGS",
    "jac": 'Pass a function or "central" as `gradient`, or leave it out for autodiff',
    "tol": "Pass a rule such as `stop=stop.gradient_norm(1e-6)`, or leave it out for full precision",
    "options": "Pass a rule such as `stop=stop.max_iterations(100)`, and `progress` for `disp`",
    "hess": "No method here uses a Hessian",
    "hessp": "No method here uses a Hessian",
    "constraints": "It takes only `bounds`",
}


def explained[**Parameters, Returned](
    function: Callable[Parameters, Returned],
) -> Callable[Parameters, Returned]:
    @functools.wraps(function)
    def checked(*given: Parameters.args, **named: Parameters.kwargs) -> Returned:
        for name in sorted(named.keys() & _INSTEAD):
            raise TypeError(f"`{function.__name__}` does not take SciPy's `{name}`. {_INSTEAD[name]}.")
        return function(*given, **named)

    return checked
