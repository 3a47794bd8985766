-- btree_gist lets one index compare rooms for equality and times for overlap.
CREATE EXTENSION btree_gist;

ALTER TABLE bookings ADD CONSTRAINT no_double_booking EXCLUDE USING gist (room WITH =, during WITH &&);
