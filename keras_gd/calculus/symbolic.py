"""Functions and gradients from SymPy's expressions."""

import inspect
from collections.abc import Callable, Iterable, Set
from typing import Any

import numpy as np

from keras_gd.support import arguments, extras


def from_sympy(expression: Any, symbols: Any) -> tuple[Callable[[Any], float], Callable[[Any], np.ndarray]]:
    """`(f, gradient)` for a SymPy expression, differentiated symbolically.

    Both take a flat array with a number for each symbol, in the order of `symbols`. Text is refused, since
    SymPy would run it as code.

    >>> import sympy
    >>> a, b = sympy.symbols("a b")
    >>> f, gradient = from_sympy(a**2 * b, [a, b])
    >>> f([3, 2]), gradient([3, 2]).tolist()
    (18.0, [12.0, 9.0])
    """
    sympy = extras.required("sympy", "symbolic")
    symbols = _symbols(sympy, symbols)
    # Real stand-ins let |x| be differentiated, and keep the symbols' names out of the generated code.
    places = {sympy.Dummy(real=True): j for j in range(len(symbols))}
    expression = _scalar(sympy, expression).doit().xreplace(dict(zip(symbols, places, strict=True)))
    if unknown := expression.free_symbols - set(places) | expression.atoms(sympy.core.function.AppliedUndef):
        raise ValueError(
            f"`expression` has parts without a value: {', '.join(sorted(map(str, unknown)))}. "
            "List each symbol in `symbols`, or replace it with `subs`."
        )
    # NumPy has no integers as large as a factorial.
    expression = expression.xreplace(
        {n: n.evalf(30) for n in expression.atoms(sympy.Integer) if abs(n) > 2**53}
    )
    # SymPy's derivative of sinc divides by 0.
    expression = expression.replace(
        sympy.sinc, lambda u: sympy.Piecewise((1 - u**2 / 6, abs(u) < 1e-4), (sympy.sin(u) / u, True))
    )
    # Term by term, a long sum takes time linear in its length.
    terms = sympy.Add.make_args(expression)
    pairs = [(term, symbol) for term in terms for symbol in sympy.ordered(term.free_symbols)]
    slopes = [term.diff(symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero) for term, symbol in pairs]
    if any(slope.has(sympy.Derivative) for slope in slopes):
        raise ValueError('SymPy cannot differentiate `expression`. Write f in NumPy, and use "central".')
    owners = np.array([places[symbol] for _, symbol in pairs], int)
    all_terms, all_slopes = (_numeric(sympy, list(places), parts) for parts in (terms, slopes))

    def f(x: Any) -> float:
        return float(_real_sums(all_terms(x), np.zeros(len(terms), int), 1)[0])

    def gradient(x: Any) -> np.ndarray:
        return _real_sums(all_slopes(x), owners, len(places))

    return f, gradient


def _numeric(sympy: Any, symbols: list[Any], parts: Iterable[Any]) -> Callable[[Any], np.ndarray]:
    names = sympy.symbols(f"x:{len(symbols)}", real=True)  # `lambdify` is quadratic in its dummies.
    renamed = dict(zip(symbols, names, strict=True))
    function = _lambdified(sympy, [names], [part.xreplace(renamed) for part in parts])

    def numeric(x: Any) -> np.ndarray:
        flat = np.asarray(x, "float64").ravel()
        if len(flat) != len(names):
            raise ValueError(arguments.complaint("x", f"{len(names)} numbers, one for each symbol", x))
        with np.errstate(all="ignore"):  # All the branches of a `Piecewise` are evaluated.
            return np.array(function(flat), "complex128")

    return numeric


def _lambdified(sympy: Any, inputs: Any, outputs: Any) -> Callable[..., Any]:
    """In NumPy and SciPy, or else in mpmath, which is slower but knows more special functions."""
    for modules in None, "mpmath":
        function = sympy.lambdify(inputs, outputs, modules, docstring_limit=0)
        if not (unknown := sorted(inspect.getclosurevars(function).unbound)):
            return function
    raise ValueError(f"SymPy cannot evaluate {', '.join(unknown)} in `expression`. Write f in NumPy instead.")


def _real_sums(values: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """Each owner's sum, or NaN if it is not real up to rounding. Its terms need not be."""
    real, imaginary, size = (np.bincount(owners, x, count) for x in (values.real, values.imag, abs(values)))
    return np.where(abs(imaginary) <= 1e-12 * size, real, np.nan)


def _scalar(sympy: Any, expression: Any) -> Any:
    if getattr(expression, "shape", None) == (1, 1):
        expression = expression[0, 0]
    if not isinstance(expression, sympy.Expr) or expression.is_Matrix:
        requirement = "one scalar SymPy expression, built from `sympy.symbols` and not given as text"
        raise TypeError(arguments.complaint("expression", requirement, expression))
    return expression


def _symbols(sympy: Any, symbols: Any) -> list[Any]:
    listed = list(symbols) if isinstance(symbols, Iterable | sympy.MatrixBase) else [symbols]
    are_symbols = all(isinstance(symbol, sympy.Symbol | sympy.Indexed) for symbol in listed)
    if isinstance(symbols, Set) or not (listed and are_symbols and len(set(listed)) == len(listed)):
        requirement = "a SymPy symbol, or a list of distinct ones in the order of x"
        raise TypeError(arguments.complaint("symbols", requirement, symbols))
    return listed
