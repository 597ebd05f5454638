from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from salvage.maximizer import information_weights

ROWS = 4000


def information(feature, target):
    return information_weights({0: feature}, target)[0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "spell",
    [
        lambda flag: pa.array(flag),
        lambda flag: pa.array(flag + 2**60),
        lambda flag: pa.array(flag * 1e11 + 0.5),
        lambda flag: pa.array(np.where(flag, "open", "shut")).cast(pa.string_view()),
        lambda flag: pa.chunked_array([pa.array(np.where(flag, "open", "shut")).dictionary_encode()]),
        lambda flag: pa.array(flag * 10**6).cast(pa.timestamp("s")),
        lambda flag: pa.array(flag * 10**6).cast(pa.duration("s")),
        lambda flag: pa.array([Decimal(int(one)) for one in flag]),
    ],
)
def test_a_copy_of_a_fair_coin_holds_one_bit_whatever_its_type(spell):
    coin = np.arange(ROWS) % 2 == 0
    assert information(spell(coin), pa.array(coin)) == pytest.approx(np.log(2), abs=0.001)
    assert information(pa.array(coin), spell(coin)) == pytest.approx(np.log(2), abs=0.001)


@pytest.mark.parametrize("rows", [20_000, 120_000])
def test_correlated_numbers_come_near_their_known_information(rng, rows):
    x, noise = rng.normal(size=(2, rows))
    target = pa.array(0.6 * x + 0.8 * noise, mask=rng.random(rows) < 0.1)
    assert information(pa.array(x, mask=rng.random(rows) < 0.3), target) == pytest.approx(-np.log(0.8), rel=0.15)


def test_constants_ids_noise_and_empty_columns_say_nothing(rng):
    columns = {
        "constant": pa.array(np.ones(ROWS)),
        "id": pa.array([f"batch {row}" for row in range(ROWS)]),
        "noise": pa.array(rng.normal(size=ROWS)),
        "empty": pa.nulls(ROWS),
        "lists": pa.array([[1]] * ROWS),
    }
    assert information_weights(columns, pa.array(rng.random(ROWS) < 0.5)) == dict.fromkeys(columns, 0)
    assert information_weights(columns, pa.nulls(ROWS)) == dict.fromkeys(columns, 0)


def test_few_rows_count_for_less():
    coin = np.arange(ROWS) % 2
    two, six, many = (information(pa.array(coin, mask=np.arange(ROWS) >= n), pa.array(coin)) for n in (2, 6, 600))
    assert 0 == two < six < 0.6 * many


def test_a_rare_class_and_a_sensor_that_mostly_reads_zero_are_not_binned_away(rng):
    rare = np.arange(ROWS) % 100 == 0
    entropy = -0.01 * np.log(0.01) - 0.99 * np.log(0.99)
    assert information(pa.array(rare * rng.uniform(1, 2, ROWS)), pa.array(rare * 1)) == pytest.approx(entropy, rel=0.05)


def test_a_column_weighs_the_same_alone_as_among_others(rng):
    target = rng.normal(size=ROWS)
    columns = {}
    for missing in (0, 0.5, 0.99, 1):
        noisy = target + rng.normal(size=ROWS)
        for values in (
            noisy,
            noisy.astype(np.float32),
            noisy.round(),
            noisy.clip(max=-1),
            np.where(noisy > 1, -np.inf, noisy),
        ):
            columns[len(columns)] = pa.array(values, mask=rng.random(ROWS) < missing)
    alone = {name: information(column, pa.array(target)) for name, column in columns.items()}
    assert information_weights(columns, pa.array(target)) == pytest.approx(alone)
    assert min(list(alone.values())[:10]) > 0.05
