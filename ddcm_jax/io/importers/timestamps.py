"""The times of trip records: their form, their time zone, and whether they are rounded."""

import re
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.table import Table

MAX_UNREADABLE = 0.01  # of a batch. More means another format, not a few bad records.
OFFSET = r":\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:Z|[+-]\d\d:?(?:\d\d)?)$"
UTC_WORD = r" ?(?:UTC|GMT)$"
MIN_ROUNDING, MIN_RECORDS = 5, 10  # minutes, and the records that must show it
SEASONS = pd.to_datetime(["2020-01-15", "2020-07-15"], utc=True)


class Timestamps:
    def __init__(self, mapping: Setting) -> None:
        self.mapping, self.rounding = mapping, 0
        self.zone, self.stored_zone = (
            mapping[key].text("") for key in ("time_zone", "stored_zone")
        )
        for key in ("time_zone", "stored_zone"):
            if mapping[key] and mapping[key].text() not in available_timezones():
                mapping[key].fail(f"{mapping[key].text()!r} is no zone such as America/New_York")
        if self.stored_zone and not self.zone:
            mapping["time_zone"].fail("it is missing, and stored_zone needs it")
        pattern = mapping["time_format"].text("ISO8601")
        if "%I" in pattern and "%p" not in pattern:
            mapping["time_format"].fail("%I is a 12-hour clock, so it needs %p for AM and PM")
        # With %H, the PM would be read and then ignored.
        pattern = pattern.replace("%H", "%I") if "%p" in pattern else pattern
        self.is_in_utc = bool(re.search(f"{UTC_WORD}|(?<!%)Z$", pattern))
        self.pattern = re.sub(f"{UTC_WORD}|(?<!%)Z$", "", pattern)

    def _parsed(self, table: Table, key: str) -> pd.Series:
        text = table.frame[key].astype("string").str.strip().fillna("")
        if (date := key.replace("time", "date")) in table:
            text = (
                (table.frame[date].astype("string").str.strip() + " " + text)
                .where(text != "")
                .fillna("")
            )
        if self.is_in_utc:
            text = text.str.replace(f"{UTC_WORD}|Z$", "", regex=True)
        elif self.pattern == "ISO8601":
            text = text.str.replace(UTC_WORD, "Z", regex=True)
        offset = text.str.contains(OFFSET)
        has_offsets = bool(offset.any())
        try:
            times = pd.to_datetime(
                text, format=self.pattern, errors="coerce", utc=has_offsets or self.is_in_utc
            )
        except ValueError as error:
            self.mapping["time_format"].fail(str(error))
        if has_offsets:
            table.forbid((~offset & times.notna()).to_numpy(), key, "'{}' lacks the others' offset")
        unread = (times.isna() & text.str.contains(r"\d")).to_numpy()
        if unread.sum() > max(MAX_UNREADABLE * len(unread), times.notna().any()):
            advice = 'For another form, give the mapping a time_format: "%m/%d/%Y %H:%M"'
            table.forbid(
                unread, key, f"'{{}}' is no date and time such as 2027-01-31 17:30. {advice}"
            )
        return times

    def _read(self, table: Table, key: str) -> pd.Series:
        times = table.frame[key] if table.frame[key].dtype.kind == "M" else self._parsed(table, key)
        if times.dt.tz is None and self.stored_zone:
            times = times.dt.tz_localize(
                self.stored_zone, ambiguous=True, nonexistent="shift_forward"
            )
        if times.dt.tz is None:
            return times
        if not self.zone and SEASONS.tz_convert(times.dt.tz).tz_localize(None).equals(
            SEASONS.tz_localize(None)
        ):
            table.fail(
                "its times are in UTC or have offsets, so the mapping needs a time_zone", column=key
            )
        return times.dt.tz_convert(self.zone) if self.zone else times

    def _over_clock_changes(
        self, pickup: pd.Series, dropoff: pd.Series
    ) -> Float[np.ndarray, "records"]:
        """In the hour that comes twice, take the shortest duration that is positive."""

        def readings(times: pd.Series) -> list[pd.Series]:
            return [
                times.dt.tz_localize(self.zone, ambiguous=own, nonexistent=pd.Timedelta(hours=1))
                for own in (True, False)
            ]

        ends = readings(dropoff)
        minutes = np.array([_minutes(end - begin) for begin in readings(pickup) for end in ends])
        shortest = np.where(minutes >= 0, minutes, np.inf).min(axis=0)
        return np.where(np.isinf(shortest), minutes[0], shortest)

    def read(self, table: Table) -> tuple[pd.Series, Float[np.ndarray, "records"]]:
        """Each record's local time of pick-up, and its minutes. It also finds `rounding`."""
        pickup = self._read(table, "pickup_time")
        if "dropoff_time" not in table:
            return pickup.dt.tz_localize(None), np.full(len(table), np.nan)
        dropoff = self._read(table, "dropoff_time")
        if (pickup.dt.tz is None) != (dropoff.dt.tz is None):
            table.fail("only one of its two times has a time zone")
        minutes = _minutes(dropoff - pickup)
        if pickup.dt.tz is None and self.zone:
            # Looking up every record's offset would double the time of an import.
            dates = pd.DatetimeIndex(pickup.dt.normalize().unique()).dropna()
            before, after = (
                (dates + pd.Timedelta(hours=own)).tz_localize(
                    self.zone, ambiguous=True, nonexistent="shift_forward"
                )
                for own in (-12, 36)
            )
            changes = dates[after - before != pd.Timedelta(hours=48)]
            if len(changes) and (near := pickup.dt.normalize().isin(changes).to_numpy()).any():
                minutes[near] = self._over_clock_changes(pickup[near], dropoff[near])
        pickup, dropoff = pickup.dt.tz_localize(None), dropoff.dt.tz_localize(None)
        if (wrong := (minutes < -540) & (minutes > -720)).any() and pickup.dt.hour.dropna().between(
            1, 12
        ).all():
            table.forbid(
                wrong,
                "dropoff_time",
                "'{}' seems to be on a 12-hour clock. Save it with AM and PM, or in 24 hours",
            )
        if (
            len(seconds := pd.concat([pickup, dropoff]).dropna().to_numpy("M8[s]").astype(np.int64))
            >= 2 * MIN_RECORDS
        ):
            step = np.gcd.reduce(seconds, initial=3600) / 60
            self.rounding = int(step) if step >= MIN_ROUNDING else 0
        return pickup, minutes


def _minutes(durations: pd.Series) -> Float[np.ndarray, "records"]:
    return (durations.dt.total_seconds() / 60).to_numpy(np.float32, na_value=np.nan, copy=True)
