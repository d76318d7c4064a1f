package wire

import "io"

// Data is a reply's data frames, as a stream that ends with the result. Closing it closes the call.
type Data struct {
	call *Call
	// halves ends the stream as soon as the other side has finished sending.
	halves bool
	rest   []byte
	err    error
}

// Data reads the rest of the reply.
func (c *Call) Data() *Data { return &Data{call: c} }

// fill returns an error only if there is nothing to read.
func (d *Data) fill() error {
	for len(d.rest) == 0 {
		if d.err != nil {
			return d.err
		}
		var f Frame
		f, d.err = d.call.Next()
		switch f.Kind {
		case KindData:
			d.rest = f.Payload
		case KindZeros:
			d.rest, d.err = f.expandZeros()
		case KindEnd:
			if d.halves {
				d.err = io.EOF
			}
		case KindResult:
			d.err = io.EOF
		}
	}
	return nil
}

func (d *Data) Read(p []byte) (int, error) {
	if err := d.fill(); err != nil {
		return 0, err
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

// WriteTo writes each frame as it is, which saves a copy.
func (d *Data) WriteTo(w io.Writer) (written int64, _ error) {
	for {
		err := d.fill()
		if err == io.EOF {
			return written, nil
		}
		if err != nil {
			return written, err
		}
		n, err := w.Write(d.rest)
		d.rest = d.rest[n:]
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
}

// Close implements io.Closer.
func (d *Data) Close() error {
	d.call.Close()
	return nil
}
