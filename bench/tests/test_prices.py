import tempfile
import unittest
from pathlib import Path

from bench.race import prices


class Prices(unittest.TestCase):
    def test_modelled_time_is_own_time_plus_priced_calls(self):
        result = {"ns_per_op": 20, "ops": 1000, "steady_calls": {"map": 10, "event_query": 30}}
        self.assertEqual(prices.modelled({})["steady state"](result), 20 + 10 * 2 + 30 * 1)

    def test_the_kits_costs_replace_every_published_price(self):
        rows = [f"{call:48} 1.500 9.000 30" for call in prices.MEASURED_AS.values()]
        with tempfile.TemporaryDirectory() as folder:
            costs = Path(folder, "costs.txt")
            costs.write_text("\r\n".join([*rows, "cuMemMap, 2 MiB, as an alias 7.0 9.0 30"]))
            self.assertEqual(prices.measured(costs), dict.fromkeys(prices.PUBLISHED, 1.5))
            costs.write_text("\n".join(rows[1:]))
            with self.assertRaisesRegex(prices.BenchError, "cuMemCreate"):
                prices.measured(costs)
