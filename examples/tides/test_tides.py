"""Tests of the tide table. One fails, for the tour to fix."""

import unittest

from tides import safe_hours


class SafeHours(unittest.TestCase):
    def test_deep_water_is_safe(self):
        self.assertEqual(safe_hours([4.0, 5.0], draught=2.0), [0, 1])

    def test_the_keel_keeps_its_clearance(self):
        self.assertEqual(safe_hours([1.8, 2.2, 2.5, 3.1], draught=2.0), [2, 3])
