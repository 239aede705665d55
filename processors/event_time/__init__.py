"""Event time: which times to believe, the order of messages, and pauses in a feed.

A feed is many sources (serving cells or sensors), each with a clock of its own, and each perhaps uploading files.
One `Watermark` serves files, pipes, Kafka partitions, re-keying and sensors:

    vetting.py    believes small steps, drops what is too late, and moves the watermark
    votes.py      lets the next sources confirm or refute a jump
    lateness.py   measures how long to wait for the sources' files
    buffer.py     sorts what waits

`merge.py` then puts several partitions in one order, and `stalls.py` notices unusual pauses in each.
"""
