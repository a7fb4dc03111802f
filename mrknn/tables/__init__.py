"""Table files as training rows and queries: one reader and one scaling, here and in cluster tasks.

A file becomes rows in four steps, each a batch at a time:

1. The reader of its format yields its *cells*. Cells of a text file stay text, so that no guess
   of the reader's can change a value.
2. A `Layout`, decided once from the first rows, says what each column is for. With it, `parsing`
   turns cells into a *chunk* of numbers and categories, or names the cell that is neither.
3. A `Survey` gathers the statistics of the training chunks. Surveys merge exactly, so the result
   does not depend on how the rows were divided.
4. An `Encoder`, made from the survey, fills gaps, scales numbers and spreads out categories.
"""
