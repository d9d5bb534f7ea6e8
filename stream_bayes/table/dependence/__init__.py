"""The design effect: how much more an estimate varies than its model assumes."""
