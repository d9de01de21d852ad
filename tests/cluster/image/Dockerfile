FROM localhost/queueworker:0.1.0
COPY trials.py /app/
