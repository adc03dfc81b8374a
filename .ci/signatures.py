"""A Griffe extension that gives the reference page the estimators' signatures.

``with_parameters`` makes their constructors when the class is defined, so the source has none to read.
"""

import inspect

import griffe

import dualsvm


class Signatures(griffe.Extension):
    def on_class_members(self, *, cls, **_):
        estimator = getattr(dualsvm, cls.name, None)
        if hasattr(estimator, "get_params"):
            parameters = (
                griffe.Parameter(
                    each.name, kind=griffe.ParameterKind[each.kind.name.lower()], default=repr(each.default)
                )
                for each in inspect.signature(estimator).parameters.values()
            )
            own = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
            cls.set_member(
                "__init__", griffe.Function("__init__", parameters=griffe.Parameters(own, *parameters))
            )
