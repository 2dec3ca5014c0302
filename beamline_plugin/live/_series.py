"""The time series that the stacks of a live analysis add up to."""

from pathlib import Path

from beamline_analysis import formats
from beamline_analysis.measure.series import SeriesTracker, TimeSeries

from ..outputs import finished_stacks
from ..status import Repeat, Status
from ..tables import write_series


class LiveSeries:
    """Follows the newest time series. One thread calls `add`; any may call `so_far`."""

    def __init__(self) -> None:
        self._tracker = SeriesTracker()
        self._newest: tuple[str, TimeSeries] | None = None
        self._number = 0

    def so_far(self, repeat: Repeat | None) -> TimeSeries | None:
        """Return the finished stacks of the series that a stack belongs to."""
        newest = self._newest
        return newest[1] if newest and repeat and newest[0] == repeat.series_id else None

    def add(self, status: Status, out: Path | None) -> None:
        """Take a finished stack, after those that an earlier process left in `out`, and write the series there."""
        assert status.repeat is not None
        assert status.snapshot is not None
        repeat, earlier = status.repeat, finished_stacks(out, status.repeat.series_id) if out else {}
        if self.so_far(repeat) is None or repeat.number <= self._number:
            self._tracker, self._number = SeriesTracker(), 0
        for number, path in earlier.items():
            if self._number < number < repeat.number:
                result = formats.read_result(path)
                self._tracker.add(result, result.provenance.started_at, result.provenance.uid or "")
                self._number = number
        series = self._tracker.add(status.snapshot, status.started_at, status.uid or "")
        self._newest, self._number = (repeat.series_id, series), repeat.number
        if out:
            write_series(out, series, has_grown=True)
