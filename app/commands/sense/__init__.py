"""`femtowatch sense`: transmit powers from spectral observations."""

from typing import Any

import click

from femtowatch.commands import options, parameters
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings


@click.command("sense")
@parameters.paths
@parameters.layout("json")
@options.settings(sensing=SensingSettings, feed=FeedSettings)
def command(**given: Any) -> None:
    """Estimate who is transmitting, from observations in files, folders or standard input (-).

    One estimate for each band and step goes to standard output; refusals and a summary go to standard error.
    """
    from femtowatch.commands.sense.run import run

    run(**given)
