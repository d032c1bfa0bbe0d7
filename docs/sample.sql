-- The tables that the examples in these pages use.
CREATE TABLE trades (ts TIMESTAMP(6), symbol VARCHAR, side VARCHAR, price DOUBLE, size BIGINT) AS VALUES
  ('2024-07-02 09:30:01', 'AAA', 'buy',  100.02, 100),
  ('2024-07-02 09:30:03', 'BBB', 'sell',  49.99, 200),
  ('2024-07-02 09:30:05', 'AAA', 'sell', 100.03, 300);

CREATE TABLE quotes (ts TIMESTAMP(6), symbol VARCHAR, bid DOUBLE, ask DOUBLE, venue VARCHAR, seq BIGINT) AS VALUES
  ('2024-07-02 09:30:00', 'AAA', 100.00, 100.02, 'X', 1),
  ('2024-07-02 09:30:00', 'BBB',  49.99,  50.01, 'X', 2),
  ('2024-07-02 09:30:02', 'AAA', 100.02, 100.04, 'Y', 3),
  ('2024-07-02 09:30:04', 'BBB',  49.96,  49.98, 'X', 4),
  ('2024-07-02 09:30:04', 'AAA', 100.03, 100.05, 'X', 5),
  ('2024-07-02 09:30:06', 'AAA', 100.00, 100.04, 'Y', 6),
  ('2024-07-02 09:30:08', 'BBB',  49.94,  49.98, 'Y', 7);
