\set ON_ERROR_STOP on
\set QUIET on
BEGIN;

CREATE FUNCTION book(room text, starts time, ends time) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bookings (room, during) VALUES (room, tstzrange(current_date + starts, current_date + ends));
    RETURN true;
EXCEPTION WHEN exclusion_violation OR check_violation THEN
    RETURN false;
END $$;

DO $$
BEGIN
    ASSERT book('attic', '09:00', '10:00'), 'a free room was refused';
    ASSERT NOT book('attic', '09:30', '10:30'), 'a room was booked twice';
    ASSERT book('attic', '10:00', '11:00'), 'a booking could not start as another ends';
    ASSERT book('cellar', '09:00', '10:00'), 'one room blocked another';
    ASSERT NOT book('cellar', '12:00', '12:00'), 'a booking of no length was taken';
END $$;

ROLLBACK;
\echo the bookings tests passed
