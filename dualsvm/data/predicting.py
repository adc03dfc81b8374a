"""Reading a raw file for a fitted model."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dualsvm.arrays import Ints, Matrix
from dualsvm.data.column import Column
from dualsvm.data.dataset import Rows
from dualsvm.data.libsvm_kernel import without_serials
from dualsvm.data.libsvm_text import SparseRows
from dualsvm.data.opening import Source, naming, open_source
from dualsvm.data.options import FormatOptions
from dualsvm.data.preparation import Preparation, SparseSchema, TableSchema
from dualsvm.data.table import NAMELESS_INDEX, Table
from dualsvm.data.target import read_target
from dualsvm.data.training import check_complete
from dualsvm.data.words import counted, listing, quote
from dualsvm.errors import InputError


def read_rows(
    source: Source,
    preparation: Preparation,
    options: FormatOptions | None = None,
    impute: bool = False,
    precomputed: bool = False,
) -> Rows:
    """Prepare every row of a file as the training file's were.

    No row is ever dropped, so that predictions line up with the file. A missing value is an error unless
    ``impute`` is set or the model was trained with missing values dropped or imputed. ``precomputed`` says that
    the model takes kernel values.
    """
    options, schema = options or FormatOptions(), preparation.schema
    with naming(source):
        if isinstance(schema, SparseSchema):
            content = _open(source, options, preparation, (), expects_libsvm=True)
            if isinstance(content, Table):
                raise InputError(
                    "It is a table, but the model was trained on LIBSVM text. Give the same format."
                )
            return _from_libsvm(content, preparation, schema, options.first_index, precomputed)
        names = list(schema.features) if schema.has_header else []
        content = _open(source, options, preparation, names)
        if isinstance(content, SparseRows):
            raise InputError("It is LIBSVM text, but the model was trained on a table. Give the same format.")
        return _from_table(content, preparation, schema, impute or preparation.missing != "error")


def read_plain_rows(
    source: Source,
    plain: Preparation,
    names: Sequence[str] | None,
    options: FormatOptions | None,
    is_foreign: bool,
    precomputed: bool,
) -> Rows:
    """Rows for a model that knows nothing of a training file: numbers as they stand, in either format.

    ``plain`` has the model's task, labels and indices. ``names`` are its features' names, if it has any.
    ``is_foreign`` says that it is from a LIBSVM file.
    """
    options, indices = options or FormatOptions(), plain.schema
    assert isinstance(indices, SparseSchema)
    with naming(source):
        content = _open(source, options, plain, names or ())
        if isinstance(content, SparseRows):
            return _from_libsvm(content, plain, indices, options.first_index, precomputed, is_foreign)
        table = content.trimmed(indices.width)
        columns = [column for column in table.columns if column.name != NAMELESS_INDEX]
        if names and table.has_header:
            found = _by_name(table, TableSchema(tuple(names), True, None, dict.fromkeys(names)))
            features = [found[name] for name in names]
        elif len(columns) - indices.width in (0, 1):
            features = columns[: indices.width]
        else:
            raise InputError(
                f"It has {counted(len(columns), 'column')}. Give the model's "
                f"{counted(indices.width, 'feature')} in order, with or without the target after them."
            )
        features = [column.without(plain.kept_text) for column in features]
        check_complete(features, "Fill it in: this model has no typical values to impute.")
        X = np.column_stack([column.as_numbers("This model takes numbers only.") for column in features])
        used = {column.name for column in features}
        rest = [column for column in columns if column.name not in used]
        target = rest[0] if len(rest) == 1 else None
        guess = [f"The spare column, {quote(target.name)}, was taken for the target."] if target else []
        return _rows(X, target, features[0].lines, plain, table.warnings + guess)


def _open(
    source: Source,
    options: FormatOptions,
    preparation: Preparation,
    expected: Sequence[str],
    expects_libsvm: bool = False,
) -> Table | SparseRows:
    kept = preparation.kept_text
    na_values = tuple(value for value in preparation.na_values if value not in kept)
    return open_source(source, options, na_values, expected, expects_libsvm)


def _from_table(table: Table, preparation: Preparation, schema: TableSchema, impute: bool) -> Rows:
    match = _by_name if table.has_header and schema.has_header else _by_position
    found = match(table, schema)
    kept = preparation.kept_text
    columns = [found[name].without(() if text else kept) for name, text in schema.features.items()]
    X, warnings = schema.encode(columns, preparation.keep_case)
    if not impute:
        check_complete(
            columns, "Fill it in, or give --missing impute to use the training data's typical value."
        )
    elif gaps := {column.name: count for column in columns if (count := int(column.missing.sum()))}:
        missing = counted(sum(gaps.values()), "missing value")
        warnings.append(f"Imputed {missing} in {listing(list(gaps))} from the training data.")
    target = None if schema.target is None else found.get(schema.target)
    return _rows(X, target, columns[0].lines, preparation, table.warnings + warnings)


def _by_name(table: Table, schema: TableSchema) -> dict[str, Column]:
    found = {column.name: column for column in table.columns}
    for name in [*schema.features, schema.target]:
        if name is None or name in found or (index := table.named(name)) is None:
            continue
        if table.columns[index].name not in schema.columns:  # "x" cannot stand in for "X" if both exist.
            found[name] = table.columns[index]
    if absent := [name for name in schema.features if name not in found]:
        raise InputError(f"It lacks {listing(absent)}, which the model needs. It has {listing(table.names)}.")
    return found


def _by_position(table: Table, schema: TableSchema) -> dict[str, Column]:
    """Match by the number of columns: all of training's or only those used, with or without the target."""
    used = [name for name in schema.columns if name in schema.features or name == schema.target]
    orders: list[Sequence[str]] = [
        schema.columns,
        [name for name in schema.columns if name != schema.target],
        used,
        [name for name in used if name != schema.target],
    ]
    first = int(table.names[0] == NAMELESS_INDEX != schema.columns[0])
    columns, filled = table.columns[first:], len(table.trimmed().columns) - first
    # An empty last column may be a missing value, or only a delimiter that ends each line.
    fitting = [order for order in orders if filled <= len(order) <= len(columns)]
    if len({tuple(i for i, name in enumerate(order) if name in schema.features) for order in fitting}) == 1:
        return dict(zip(fitting[0], columns, strict=False))
    cause = "that fits no layout"
    if fitting:
        cause = "they could lack either the target or the unused column"
        if filled < len(columns):
            cause = "the last is empty, so they fit more than one layout"
    raise InputError(
        f"Its {counted(len(columns), 'column')} cannot be matched by name, and {cause}. "
        f"Give the training file's {len(schema.columns)} columns in their order"
        + (", or add its header." if schema.has_header else ".")
    )


def _from_libsvm(
    content: SparseRows,
    preparation: Preparation,
    schema: SparseSchema,
    first_index: int | None,
    precomputed: bool,
    is_foreign: bool = False,
) -> Rows:
    first = schema.first_index if first_index is None else first_index
    warnings: list[str] = []
    if precomputed:
        content, warnings = _kernel_values(content, schema, first)
    content.check_finite(False, "Correct it.")
    # LIBSVM takes indices as written, and its model shows the index 0 only if a support vector has it.
    as_written = is_foreign and first_index is None
    X, unseen = schema.encode(content.X[:, first:] if as_written else content.counted_from(first))
    if unseen.nnz:
        rows = counted(int(np.count_nonzero(np.diff(unseen.indptr))), "row")
        warnings.append(f"Indices past {first + schema.width - 1}, the last in training, occur in {rows}.")
        if first_index is None and first == 0 and not content.uses_zero:
            warnings.append(
                "Training counted indices from 0. If this file counts from 1, give --first-index 1."
            )
    if as_written and first and content.uses_zero:
        warnings.append(
            "The index 0 occurs here and in no support vector, so it counts as a feature of its own. "
            "If the model was trained on indices from 1, give --first-index 0."
        )
        unseen = sparse.hstack([unseen, content.X[:, :1]], format="csr")
    return _rows(X, content.labels, content.lines, preparation, warnings, unseen if unseen.nnz else None)


def _kernel_values(content: SparseRows, schema: SparseSchema, first: int) -> tuple[SparseRows, list[str]]:
    """Rows for a precomputed kernel, without their serials, and a warning if they end early."""
    trained_with_serials = schema.selected is not None and schema.first_index == 0
    last = first + (max(schema.selected) - schema.first_index if schema.selected else schema.width - 1)
    if content.X.shape[1] > last:
        return without_serials(content) if first or trained_with_serials else content, []
    fault = (
        f"Its highest index is {content.X.shape[1] - 1:,}, and the model takes kernel values up to {last:,}. "
        "Give each row's value with every training row, zeros too."
    )
    if trained_with_serials:
        raise InputError(fault)
    return content, [fault]


def _rows(
    X: Matrix,
    target: Column | None,
    lines: Ints,
    preparation: Preparation,
    warnings: list[str],
    unseen: Matrix | None = None,
) -> Rows:
    y, labelled = None, np.arange(0)
    if target is not None and preparation.labels is None:
        target = target.without(preparation.kept_text)
    if target is not None and preparation.task != "none" and not target.missing.all():
        known = np.flatnonzero(~target.missing)
        try:
            y = read_target(target.take(known), preparation.task, preparation.labels, preparation.keep_case)
            labelled = known
        except InputError as error:  # The features are sound, so there is still something to predict.
            warnings.append(f"The target was not read. {error}")
    return Rows(preparation.scaling.apply(X), y, labelled, lines, tuple(warnings), unseen)
