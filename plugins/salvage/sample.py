"""A simulated polymer plant, for the demo, the docs and the tests."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

STEP = np.timedelta64(5, "m")
ROWS_A_SHIFT = 96
ROWS_A_DAY = 3 * ROWS_A_SHIFT

# The hidden drivers that move the sensors, and over how many rows each forgets.
_LOAD, _HEAT, _FOULING, _FEED, _WEATHER = range(5)
_DRIVER_MEMORY = (40, 15, 120, 25, 60)

_NOISE = 0.25  # of a sensor's spread
_GATEWAY_OUTAGES = 5  # of each wireless gateway
_SENSOR_OUTAGES = 0.8  # of each sensor behind one, on average
_OFF_SPEC_RISK = 1.9  # about one row in eight is above it

# Each gateway's sensors: the usual reading, its spread, and the drivers that move it.
_GATEWAYS: dict[str, dict[str, tuple[float, float, dict[int, float]]]] = {
    "control room": {
        "feed_flow": (42, 3, {_LOAD: 1}),
        "reactor_temp": (186, 2.5, {_HEAT: 1, _LOAD: 0.3}),
        "reactor_pressure": (12.4, 0.5, {_HEAT: 0.6, _LOAD: 0.6}),
        "reactor_level": (68, 4, {_LOAD: 0.7, _FEED: 0.3}),
        "agitator_current": (115, 6, {_LOAD: 0.4, _FEED: 0.8}),
        "catalyst_flow": (1.85, 0.12, {_LOAD: 0.8, _FEED: -0.4}),
    },
    "utilities": {
        "steam_flow": (7.6, 0.7, {_LOAD: 0.7, _HEAT: 0.5, _WEATHER: -0.3}),
        "steam_pressure": (16, 0.4, {_LOAD: -0.6, _WEATHER: 0.2}),
        "cooling_flow": (230, 14, {_HEAT: 0.7, _FOULING: 0.6}),
        "cooling_inlet_temp": (21, 3, {_WEATHER: 1}),
        "cooling_outlet_temp": (34, 3.2, {_WEATHER: 0.8, _HEAT: 0.4, _FOULING: -0.4}),
        "exchanger_pressure_drop": (0.82, 0.11, {_FOULING: 1, _LOAD: 0.3}),
    },
    "column": {
        "column_top_temp": (78, 1.4, {_FEED: 0.7, _HEAT: 0.4}),
        "column_bottom_temp": (142, 2.1, {_HEAT: 0.7, _LOAD: 0.4}),
        "column_pressure": (1.6, 0.06, {_LOAD: 0.7, _FOULING: 0.4}),
        "reflux_flow": (18, 1.5, {_LOAD: 0.8, _FEED: 0.3}),
        "reboiler_duty": (2400, 160, {_LOAD: 0.8, _FOULING: 0.4}),
    },
    "extruder": {
        "melt_temp": (228, 3, {_HEAT: 0.6, _FEED: 0.5}),
        "melt_pressure": (140, 9, {_FEED: 0.8, _FOULING: 0.4}),
        "screw_speed": (310, 18, {_LOAD: 1}),
        "screw_torque": (64, 5, {_FEED: 0.8, _LOAD: 0.4}),
        "pellet_moisture": (0.11, 0.02, {_WEATHER: 0.6, _HEAT: -0.5}),
    },
    "tank farm": {
        "feed_temp": (24, 3, {_WEATHER: 0.9}),
        "feed_density": (0.905, 0.004, {_FEED: 0.9, _WEATHER: -0.3}),
        "tank_level": (55, 12, {_LOAD: -0.5}),
        "ambient_temp": (9, 4, {_WEATHER: 1}),
    },
}


def plant(rows: int = 8640, seed: int = 0) -> pa.Table:
    """Return readings every five minutes. Gateways drop out, sensors fail alone, and the lab reports once a shift.

    The roles are `time`, `batch` (id), `line` (group) and `off_spec` (target).

    Example:
        >>> plant(rows=100).shape
        (100, 34)
    """
    random = np.random.default_rng(seed)
    row = np.arange(rows)
    drivers = [_drift(random, rows, memory) for memory in _DRIVER_MEMORY]
    drivers[_WEATHER] = 0.6 * drivers[_WEATHER] - 1.1 * np.cos(2 * np.pi * row / ROWS_A_DAY)

    def sensor(usual: float, spread: float, moved_by: dict[int, float], missing: NDArray[np.bool_]) -> pa.Array:
        signal = sum(weight * drivers[driver] for driver, weight in moved_by.items())
        noise = random.normal(0, _NOISE, rows)
        decimals = 2 - int(np.floor(np.log10(spread)))  # three digits of the spread
        return pa.array((usual + spread * (signal + noise)).round(decimals), mask=missing)

    columns = {
        "time": pa.array(np.datetime64("2026-03-02T06:00", "us") + row * STEP),
        "batch": pa.array([f"B{number:06}" for number in row]),
        "line": pa.array(np.array(["A", "B", "C"])[row // ROWS_A_SHIFT % 3]),
    }
    for gateway, sensors in _GATEWAYS.items():
        is_wired = gateway == "control room"
        dropouts = _outages(random, rows, 0 if is_wired else _GATEWAY_OUTAGES)
        for name, (usual, spread, moved_by) in sensors.items():
            failures = _outages(random, rows, 0 if is_wired else random.poisson(_SENSOR_OUTAGES))
            columns[name] = sensor(usual, spread, moved_by, dropouts | failures)

    not_yet_installed = row < 0.45 * rows
    columns["infrared_conversion"] = sensor(94, 1.2, {_HEAT: 0.8, _FEED: 0.5}, not_yet_installed)
    battery_is_flat = _outages(random, rows, count=22)
    columns["pump_vibration"] = sensor(2.8, 0.5, {_FOULING: 0.8}, battery_is_flat)
    columns["lab_viscosity"] = sensor(1450, 90, {_FEED: 0.8, _HEAT: -0.5}, missing=row % ROWS_A_SHIFT != 12)
    columns["lab_residual_monomer"] = sensor(310, 45, {_HEAT: -0.8}, missing=row % ROWS_A_DAY != 60)
    risk = 1.1 * drivers[_HEAT] - 0.9 * drivers[_FEED] + 0.6 * drivers[_FOULING] + random.normal(0, 0.7, rows)
    columns["off_spec"] = pa.array((risk > _OFF_SPEC_RISK).astype(np.int8))
    return pa.table(columns)


def _drift(random: np.random.Generator, rows: int, memory: int) -> NDArray[np.float64]:
    """Return noise of unit spread that forgets over about `memory` rows."""
    fading = np.exp(-np.arange(6 * memory) / memory)
    return np.convolve(random.standard_normal(rows + len(fading) - 1), fading / np.linalg.norm(fading), "valid")


def _outages(random: np.random.Generator, rows: int, count: int) -> NDArray[np.bool_]:
    """Return the rows of `count` outages, each of which typically takes about 1% of the table."""
    missing = np.zeros(rows, bool)
    for start in random.integers(0, rows, count):
        length = 1 + int(random.lognormal(np.log(rows / 90), 0.8))
        missing[start : start + length] = True
    return missing
