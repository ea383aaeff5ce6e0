"""Finding the header and the first row of data in a text file or a spreadsheet."""

from collections import Counter
from itertools import islice

from sbbgpu.tables.cells import MISSING_NUMBER, NUMBER
from sbbgpu.tables.formats.source import Options

SAMPLE_ROWS = 100  # The layout is judged from this many rows.


def find_layout(sample: list[list[str]], options: Options) -> tuple[list[str], int]:
    """The column names (all "" without a header), and how many rows come before the data."""
    if not sample:
        raise ValueError("the file is empty")
    sample = [[cell.strip() for cell in row] for row in sample]
    counts = Counter(map(len, sample))
    width = max(counts, key=lambda width: width * counts[width])
    # Titles are narrower than the table, or padded with empty cells by a spreadsheet.
    start = next((i for i, row in enumerate(sample) if len(row) == width > 2 * row.count("")), 0)
    table = [row for row in sample[start:] if len(row) == width]
    if options.header or (options.header is None and _starts_with_header(table, options)):
        return table[0], sample.index(table[0], start) + 1
    # A narrow row may now be damaged data, so skip only comments.
    is_data = (len(row) == width or row[0][:1] not in set("#%|") for row in sample)
    return [""] * width, list(is_data).index(True)


def _starts_with_header(rows: list[list[str]], options: Options) -> bool:
    """Weigh whether the first row is unlike those below it."""
    first = rows[0]
    known = filter(None, [*options.model_columns, options.model_target, options.target])
    names = {name.strip().casefold() for name in known if not NUMBER.fullmatch(name)}
    named = len(names & {cell.casefold() for cell in first})
    if 2 * named > len(first) or (len(first) > 3 and first == [*map(str, range(len(first)))]):
        return True  # The second test finds the header that pandas gives to unnamed columns.
    if first == [*options.model_columns, options.model_target][: max(2, len(first))]:
        return True
    numbers = words_over_numbers = recurring = unique = unique_over_categories = 0
    for top, *below in islice(zip(*rows, strict=True), 1000):
        if top.casefold() in MISSING_NUMBER:
            continue
        if NUMBER.fullmatch(top):
            numbers += 1
            continue
        below = [cell for cell in below if cell.casefold() not in MISSING_NUMBER]
        if 2 * sum(1 for cell in below if NUMBER.fullmatch(cell)) > len(below):
            words_over_numbers += 1
        elif top in below:
            recurring += 1
        else:
            unique += 1
            unique_over_categories += len(below) >= 20 and min(Counter(below).values()) >= 5
    if not numbers:  # A model's file with a header would have named some of its columns.
        is_likely = named > 0 or not options.model_columns
        return words_over_numbers > 0 or (unique > recurring and is_likely)
    # Numbers can be names too, such as years or wavelengths.
    return not recurring and words_over_numbers + unique_over_categories + named > 0
