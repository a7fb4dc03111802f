"""Keep the nearest rows. Start at `lists`, which states their order.

`select` picks from known distances. A `shortlist` holds rows whose distances are known roughly,
until `refine` measures them, through `gather`, and `rank` sorts them. Both fill `results`, which
keeps the rows that `ties` left out as exact `totals`. A clear `verdict` needs no measuring.
"""
