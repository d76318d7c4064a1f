package snapshot

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// An object is read in ranges, several at a time, since S3 limits the speed of each connection.
	rangeBytes  = 4 << 20
	rangesAhead = 8
	// requestTimeout ends a request that has stalled. One that has brought any bytes is followed by another.
	requestTimeout = 30 * time.Second
)

// remoteObject is one version of an object.
type remoteObject struct {
	*Bucket
	key, etag string
	size      int64
}

type fetchedRange struct {
	data []byte
	err  error
}

// open returns an object's content. Closing it ends the download.
func (b *Bucket) open(ctx context.Context, key string) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(b.copyObject(ctx, key, w)) }()
	return r
}

func (b *Bucket) copyObject(ctx context.Context, key string, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	object := &remoteObject{Bucket: b, key: key}
	first, err := object.readFirstRange(ctx)
	if err != nil {
		return err
	}
	ahead := make(chan chan fetchedRange, rangesAhead-1)
	go object.readAhead(ctx, int64(len(first)), ahead)
	if _, err := w.Write(first); err != nil {
		return err
	}
	for next := range ahead {
		fetched := <-next
		if fetched.err != nil {
			return fetched.err
		}
		if _, err := w.Write(fetched.data); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// readAhead starts a download for each range from offset on, as fast as ahead takes them.
func (o *remoteObject) readAhead(ctx context.Context, offset int64, ahead chan<- chan fetchedRange) {
	defer close(ahead)
	for ; offset < o.size; offset += rangeBytes {
		result := make(chan fetchedRange, 1)
		select {
		case ahead <- result:
		case <-ctx.Done():
			return
		}
		go func(offset int64) {
			data := make([]byte, min(rangeBytes, o.size-offset))
			result <- fetchedRange{data, o.readAt(ctx, data, offset)}
		}(offset)
	}
}

// readFirstRange learns the object's size and version too, so a small object takes one request.
// It returns less than a range if the reply is cut.
func (o *remoteObject) readFirstRange(ctx context.Context) (data []byte, err error) {
	err = o.request(ctx, 0, rangeBytes, func(r reply) {
		o.size = r.objectSize
		o.etag = r.etag
		data = make([]byte, min(rangeBytes, o.size))
		n, _ := io.ReadFull(r, data)
		data = data[:n]
	})
	return data, err
}

// stat learns an object's size and version.
func (b *Bucket) stat(ctx context.Context, key string) (*remoteObject, error) {
	object := &remoteObject{Bucket: b, key: key}
	return object, object.request(ctx, 0, 1, func(r reply) {
		object.size = r.objectSize
		object.etag = r.etag
		_, _ = io.CopyN(io.Discard, r, 2) // to its end, so that the connection can be used again
	})
}

// readAt fills data, and goes on from where a reply was cut.
func (o *remoteObject) readAt(ctx context.Context, data []byte, offset int64) error {
	for len(data) > 0 {
		var n int
		var cut error
		if err := o.request(ctx, offset, len(data), func(r reply) { n, cut = io.ReadFull(r, data) }); err != nil {
			return err
		}
		if n == 0 {
			return fmt.Errorf("read from byte %d: %w", offset, cut)
		}
		data = data[n:]
		offset += int64(n)
	}
	return nil
}

type reply struct {
	io.Reader
	etag       string
	objectSize int64
}

// request asks for one range, and calls read if it is granted.
func (o *remoteObject) request(ctx context.Context, offset int64, length int, read func(reply)) error {
	var options minio.GetObjectOptions
	options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(length)-1))
	if o.etag != "" {
		options.Set("If-Match", `"`+o.etag+`"`)
	}
	return whileThrottled(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		body, info, header, err := minio.Core{Client: o.client}.GetObject(ctx, o.name, o.key, options)
		if err != nil {
			return err
		}
		defer body.Close()
		var first, last, size int64
		_, err = fmt.Sscanf(header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &size)
		if err != nil || first != offset || size <= first {
			return fmt.Errorf("its reply is not the range from byte %d that was asked for", offset)
		}
		read(reply{Reader: body, etag: info.ETag, objectSize: size})
		return nil
	})
}
