"""Event time: which times to believe, the order of messages, and gaps in a feed.

A feed is many sources (sites or sensors), each with a clock of its own, and each perhaps uploading
in batches. One `Watermark` serves files, pipes, Kafka partitions, re-keying and sensors:

    start.py      finds the feed's time, and whether it comes in batches, from its first messages
    vetting.py    judges each message's time, with
      jumps.py      a message far ahead waits for those behind it to confirm or refute it
      clock_steps.py  in a feed of batches, a smaller step shows only later
      offsets.py    a clock that is steadily off is corrected
      disorder.py   how long to wait for the other sources' batches
    buffer.py     sorts what waits
    silence.py    notices a source that has stopped

`merge.py` then puts several partitions in one order, and `stalls.py` notices gaps in each.
"""
