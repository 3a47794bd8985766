CREATE TABLE bookings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    room text NOT NULL,
    during tstzrange NOT NULL CHECK (NOT isempty(during))
);
