from stream_bayes.cli import program

if __name__ == "__main__":
    program()
