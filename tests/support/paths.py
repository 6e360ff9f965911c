from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORMAT_1 = ROOT / "tests/format1"
FORMAT_2 = ROOT / "tests/format2"
