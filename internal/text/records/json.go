package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

const jsonFiller = " \t\r\n,"

// ReadJSON visits the objects in UTF-8 text that holds JSON Lines, arrays of objects,
// or objects one after another. It returns visit's error as it is.
func ReadJSON(text io.Reader, visit func(r Record, line int) error) error {
	tape := newTape(text)
	decoder := json.NewDecoder(tape)
	record, inArray, count := Record{}, false, 0
	for {
		more := decoder.More() // which passes over white space
		rest := tape.kept[decoder.InputOffset()-tape.offset:]
		if !more || !inArray && rest[0] == '[' {
			_, err := decoder.Token()
			if errors.Is(err, io.EOF) && !inArray {
				return nil
			}
			if _, line := tape.advance(decoder.InputOffset(), jsonFiller); err != nil {
				return explainJSON(tape, err, line, 0)
			}
			inArray = !inArray
			continue
		}
		clear(record)
		into := record // null would make it nil
		err := decoder.Decode(&into)
		_, line := tape.advance(decoder.InputOffset(), jsonFiller)
		if count++; err == nil && into == nil {
			err = &json.UnmarshalTypeError{}
		}
		if err != nil {
			return explainJSON(tape, err, line, numberIf(inArray, count))
		}
		if err := visit(record, line); err != nil {
			if fault, ok := err.(*Fault); ok && inArray { //nolint:errorlint // only visit's own fault is placed
				fault.Place = placeInArray(line, count)
			}
			return err
		}
	}
}

func numberIf(wanted bool, number int) int {
	if wanted {
		return number
	}
	return 0
}

// placeInArray adds the record's number, as a whole array is often one line.
func placeInArray(line, number int) string {
	if number == 0 {
		return fmt.Sprint("line ", line)
	}
	return fmt.Sprintf("line %d (record %d)", line, number)
}

func explainJSON(tape *tape, err error, line, number int) error {
	switch _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); {
	case tape.err != nil:
		return tape.err
	case errors.Is(err, errLong):
		err = fmt.Errorf("%w; put so long a text in a file of its own, and records in an array at the top level", err)
	case wrongType:
		err = errors.New(`is not a JSON object; write each record as {"name": value, ...}`)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("is not valid JSON, as the file ends too soon; fetch or export it again")
	default:
		err = fmt.Errorf("is not valid JSON (%w); mend or remove it", err)
	}
	return &Fault{placeInArray(line, number), err}
}
