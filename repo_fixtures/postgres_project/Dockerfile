ARG BASE=postgres:17
FROM $BASE
COPY migrate /usr/local/bin/
COPY migrations /migrations
CMD ["migrate"]
