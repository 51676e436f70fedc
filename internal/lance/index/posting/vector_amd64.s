//go:build !purego

#include "go_asm.h"
#include "textflag.h"

DATA lanes<>+0(SB)/8, $0x0706050403020100
GLOBL lanes<>(SB), RODATA|NOPTR, $8

#define SPREAD(value, x, y) MOVL value, AX; VMOVD AX, x; VPBROADCASTD x, y

// Y15 counts the values that are left from each lane on, so it is positive in those that have one.
#define START_COUNT(n) \
	SPREAD(n, X15, Y15);          \
	VPMOVZXBD lanes<>(SB), Y14;   \
	VPSUBD    Y14, Y15, Y15;      \
	SPREAD($8, X14, Y14)

// Combines the lanes of y into the first of x.
#define FOLD(op, x, y) \
	VEXTRACTI128 $1, y, X0;    \
	op           X0, x, x;     \
	VPSHUFD      $0x4E, x, X0; \
	op           X0, x, x;     \
	VPSHUFD      $0xB1, x, X0; \
	op           X0, x, x

// A row's bits start at bit BX of its lanes, which is bit X12 of a word. X13 is the width, X14 31 and X15 32.
#define START_ROWS \
	SPREAD(CX, X13, X13);  \
	SPREAD($31, X14, X14); \
	SPREAD($32, X15, X15); \
	VPXOR X12, X12, X12;   \
	XORL  BX, BX;          \
	MOVL  $32, R8

#define WORD_OF(bit, at) LEAQ bit, at; SHRL $5, at; IMULL DX, at

// func unpackVector(values *uint32, packed *byte, width, stride int)
TEXT ·unpackVector(SB), NOSPLIT, $0-32
	MOVQ     values+0(FP), DI
	MOVQ     packed+8(FP), SI
	MOVQ     width+16(FP), CX
	MOVQ     stride+24(FP), DX
	START_ROWS
	VPCMPEQD X11, X11, X11
	VPSLLVD  X13, X11, X11 // the bits above a value

row:
	WORD_OF((BX), AX)
	ADDL    CX, BX
	WORD_OF(-1(BX), R9)
	VMOVDQU (SI)(AX*1), X0
	VMOVDQU (SI)(R9*1), X1
	VPSUBD  X12, X15, X2
	VPSRLVD X12, X0, X0
	VPSLLVD X2, X1, X1
	VPOR    X1, X0, X0
	VPANDN  X0, X11, X0
	VMOVDQU X0, (DI)
	VPADDD  X13, X12, X12
	VPAND   X14, X12, X12
	ADDQ    DX, DI
	DECL    R8
	JNE     row
	RET

// func packVector(values *uint32, packed *byte, width, stride int)
TEXT ·packVector(SB), NOSPLIT, $0-32
	MOVQ  values+0(FP), SI
	MOVQ  packed+8(FP), DI
	MOVQ  width+16(FP), CX
	MOVQ  stride+24(FP), DX
	START_ROWS
	VPXOR X3, X3, X3 // the words so far

row:
	WORD_OF((BX), AX)
	ADDL     CX, BX
	VMOVDQU  (SI), X0
	VPSLLVD  X12, X0, X1
	VPOR     X1, X3, X3
	VMOVDQU  X3, (DI)(AX*1)
	VPSUBD   X12, X15, X2
	VPSRLVD  X2, X0, X0    // what did not fit
	VPCMPGTD X13, X2, X2   // whether room is left
	VPAND    X2, X3, X3
	VPOR     X0, X3, X3
	VPADDD   X13, X12, X12
	VPAND    X14, X12, X12
	ADDQ     DX, SI
	DECL     R8
	JNE      row
	RET

#define LOOK_UP(i) \
	MOVL    (4*i)(R11)(BX*4), AX;                \
	MOVWLZX (R8)(AX*2), R12;                     \
	SHRL    $7, AX;                              \
	MOVL    (R9)(AX*4), AX;                      \
	MOVW    R12, (buffers_places+2*i)(SI)(BX*2); \
	MOVL    AX, (4*i)(R11)(BX*4)

// func keepVector(w *buffers, n, document int, places *place, before *uint32, last int) int
TEXT ·keepVector(SB), NOSPLIT, $0-56
	MOVQ     w+0(FP), SI
	MOVQ     n+8(FP), CX
	MOVQ     document+16(FP), DX
	MOVQ     places+24(FP), R8
	MOVQ     before+32(FP), R9
	MOVQ     last+40(FP), BX
	MOVQ     buffers_pending(SI), DI
	LEAQ     ·packs(SB), R10
	START_COUNT(CX)
	SPREAD(DX, X13, Y13)             // the document before
	SPREAD(BX, X12, Y12)
	SPREAD($const_mostFrequent, X11, Y11)
	SPREAD($7, X10, Y10)
	VPXOR    Y9, Y9, Y9              // faults
	VPXOR    Y8, Y8, Y8
	XORL     BX, BX

	// The documents, and then the starts of their runs, wait in kept, ahead of what is written there.
documents:
	VPCMPGTD   Y8, Y15, Y7
	VPSUBD     Y14, Y15, Y15
	VPAND      buffers_steps(SI)(BX*4), Y7, Y0
	VPSLLDQ    $4, Y0, Y1
	VPADDD     Y0, Y1, Y1
	VPSLLDQ    $8, Y1, Y2
	VPADDD     Y2, Y1, Y1
	VPSHUFD    $0xFF, Y1, Y2
	VPERM2I128 $0x08, Y2, Y2, Y2
	VPADDD     Y2, Y1, Y1
	VPERMD     Y1, Y10, Y2
	VPADDD     Y13, Y1, Y1
	VPADDD     Y2, Y13, Y13

	// A step less 1 is above its document if it is 0, or if the sum wrapped.
	VPADDD  Y7, Y0, Y0
	VPMAXUD Y1, Y0, Y0
	VPMINUD Y12, Y1, Y1
	VPXOR   Y1, Y0, Y0
	VPOR    Y0, Y9, Y9
	VPAND   buffers_counts(SI)(BX*4), Y7, Y2
	VPADDD  Y7, Y2, Y0
	VPOR    Y2, Y0, Y0
	VPANDN  Y0, Y11, Y0
	VPOR    Y0, Y9, Y9
	LEAQ    (DI)(BX*1), AX
	VMOVDQU Y1, buffers_kept(SI)(AX*4)
	ADDL    $8, BX
	CMPL    BX, CX
	JB      documents

	MOVQ   $-1, DX
	VPTEST Y9, Y9
	JNE    done
	VMOVD  X13, DX
	LEAQ   buffers_kept(SI)(DI*4), R11
	XORL   BX, BX

	// Plain loads have more cache misses under way than a gather has.
places:
	LOOK_UP(0); LOOK_UP(1); LOOK_UP(2); LOOK_UP(3)
	ADDL $4, BX
	CMPL BX, CX
	JB   places
	START_COUNT(CX)
	XORL BX, BX

postings:
	VPMOVZXWD  buffers_places(SI)(BX*2), Y2
	VMOVDQU    (R11)(BX*4), Y3
	VPCMPGTD   Y8, Y15, Y7
	VPSUBD     Y14, Y15, Y15
	VPSLLD     $31, Y2, Y0
	VPAND      Y7, Y0, Y0
	VMOVMSKPS  Y0, AX
	VPMOVZXBD  (R10)(AX*8), Y6
	VPSLLD     $24, Y2, Y0
	VPSRLD     $25, Y0, Y0
	VPADDD     Y3, Y0, Y0
	VPSLLD     $16, Y2, Y1
	VPOR       Y11, Y1, Y1
	VPXOR      buffers_counts(SI)(BX*4), Y1, Y1
	VPERMD     Y0, Y6, Y0
	VPERMD     Y1, Y6, Y1
	VMOVDQU    Y0, buffers_kept(SI)(DI*4)
	VMOVDQU    Y1, buffers_keys(SI)(DI*4)
	POPCNTL    AX, AX
	ADDQ       AX, DI
	ADDL       $8, BX
	CMPL       BX, CX
	JB         postings
	MOVQ       DI, buffers_pending(SI)

done:
	MOVQ DX, ret+48(FP)
	VZEROUPPER
	RET

// func splitVector(w *buffers, n int, s *summary)
TEXT ·splitVector(SB), NOSPLIT, $0-24
	MOVQ         w+0(FP), SI
	MOVQ         n+8(FP), CX
	MOVQ         s+16(FP), DI
	START_COUNT(CX)
	SPREAD($const_mostFrequent, X13, Y13)
	SPREAD($1, X12, Y12)
	VPXOR        Y8, Y8, Y8
	VPXOR        Y9, Y9, Y9
	VPXOR        Y10, Y10, Y10
	VPCMPEQD     Y11, Y11, Y11
	VPBROADCASTD buffers_kept(SI), Y1
	VPBLENDD     $0xFE, (buffers_kept-4)(SI), Y1, Y1 // the documents before
	XORL         BX, BX

postings:
	VPCMPGTD Y15, Y12, Y7 // the lanes past the end
	VPSUBD   Y14, Y15, Y15
	VMOVDQU  buffers_kept(SI)(BX*4), Y0
	VPSUBD   Y1, Y0, Y0
	VPANDN   Y0, Y7, Y0
	VPOR     buffers_keys(SI)(BX*4), Y7, Y2
	VPANDN   Y13, Y2, Y3
	VMOVDQU  Y0, buffers_steps(SI)(BX*4)
	VMOVDQU  Y3, buffers_counts(SI)(BX*4)
	VPMAXUD  Y0, Y8, Y8
	VPMAXUD  Y3, Y9, Y9
	VPADDD   Y3, Y10, Y10
	VPMINUD  Y2, Y11, Y11
	ADDL     $8, BX
	VMOVDQU  (buffers_kept-4)(SI)(BX*4), Y1
	CMPL     BX, CX
	JB       postings

	FOLD(VPMAXUD, X8, Y8)
	FOLD(VPMAXUD, X9, Y9)
	FOLD(VPADDD, X10, Y10)
	FOLD(VPMINUD, X11, Y11)
	VMOVD X8, summary_longestStep(DI)
	VMOVD X9, summary_highestCount(DI)
	VMOVD X10, summary_tokens(DI)
	VMOVD X11, summary_leastKey(DI)
	VZEROUPPER
	RET

// func leastAboveVector(keys *uint32, n int, frequency uint32) uint32
TEXT ·leastAboveVector(SB), NOSPLIT, $0-28
	MOVQ     keys+0(FP), SI
	MOVQ     n+8(FP), CX
	MOVL     frequency+16(FP), BX
	INCL     BX
	START_COUNT(CX)
	SPREAD($const_mostFrequent, X13, Y13)
	SPREAD($1, X12, Y12)
	SPREAD(BX, X10, Y10)
	VPCMPEQD Y11, Y11, Y11

keys:
	VPCMPGTD Y15, Y12, Y0
	VPSUBD   Y14, Y15, Y15
	VPOR     (SI), Y0, Y0
	VPANDN   Y13, Y0, Y1
	VPCMPGTD Y1, Y10, Y1
	VPOR     Y1, Y0, Y0
	VPMINUD  Y0, Y11, Y11
	ADDQ     $32, SI
	SUBQ     $8, CX
	JGT      keys
	FOLD(VPMINUD, X11, Y11)
	VMOVD    X11, AX
	MOVL     AX, ret+24(FP)
	VZEROUPPER
	RET

// Lane i gets the 4 bytes that end with byte i+3.
DATA windows<>+0(SB)/8, $0x0403020103020100
DATA windows<>+8(SB)/8, $0x0605040305040302
DATA windows<>+16(SB)/8, $0x0807060507060504
DATA windows<>+24(SB)/8, $0x0a09080709080706
GLOBL windows<>(SB), RODATA|NOPTR, $32

// func readVarintsVector(dst *uint32, n int, src *byte, size int) int
TEXT ·readVarintsVector(SB), NOSPLIT, $0-40
	MOVQ    dst+0(FP), DI
	MOVQ    n+8(FP), DX
	MOVQ    src+16(FP), SI
	MOVQ    size+24(FP), CX
	LEAQ    ·packs(SB), R10
	VMOVDQU windows<>(SB), Y15
	SPREAD($0x80808080, X14, Y14)
	SPREAD($0x80018001, X13, Y13)
	SPREAD($0x40000001, X12, Y12)
	SPREAD($0x7FFFFF, X11, Y11)
	SPREAD($0x807FFF, X10, Y10)
	SPREAD($0x80807F, X9, Y9)
	SPREAD($3, X8, Y8)
	SPREAD($0x808080, X7, Y7)
	VPXOR   Y6, Y6, Y6 // whether a varint is too long
	XORL    BX, BX

	// Each of 8 bytes is read as the end of a varint, and those that are one stay.
bytes:
	VBROADCASTI128 -3(SI), Y0
	VPSHUFB        Y15, Y0, Y0
	VMOVMSKPS      Y0, AX
	XORL           $255, AX
	VPMOVZXBD      (R10)(AX*8), Y5
	VPANDN         Y14, Y0, Y1
	VPXOR          Y2, Y2, Y2
	VPCMPEQD       Y2, Y1, Y1
	VPOR           Y1, Y6, Y6
	VPAND          Y7, Y0, Y1
	VPANDN         Y0, Y14, Y0
	VPMADDUBSW     Y0, Y13, Y0
	VPMADDWD       Y12, Y0, Y0
	VPCMPGTD       Y11, Y1, Y2
	VPCMPGTD       Y10, Y1, Y3
	VPCMPGTD       Y9, Y1, Y1
	VPADDD         Y2, Y3, Y2
	VPADDD         Y8, Y1, Y1
	VPADDD         Y2, Y1, Y1      // the bytes that belong to earlier varints
	VPSLLD         $3, Y1, Y2
	VPSUBD         Y1, Y2, Y1
	VPSRLVD        Y1, Y0, Y0
	VPERMD         Y0, Y5, Y0
	VMOVDQU        Y0, (DI)(BX*4)
	POPCNTL        AX, AX
	ADDQ           AX, BX
	ADDQ           $8, SI
	SUBQ           $8, CX
	JLE            end
	CMPQ           BX, DX
	JLE            bytes
	JMP            fail

end:
	ADDQ   CX, BX // less the zeros after the last
	VPTEST Y6, Y6
	JEQ    done

fail:
	MOVQ $-1, BX

done:
	MOVQ BX, ret+32(FP)
	VZEROUPPER
	RET

#define PUT_TWO(x) \
	MOVBLZX BX, AX;         \
	SHRL    $8, BX;         \
	VMOVQ   (R10)(AX*8), X4; \
	VPSHUFB X4, x, X4;      \
	VMOVQ   X4, (DI);       \
	POPCNTL AX, AX;         \
	ADDQ    AX, DI

// func writeVarintsVector(dst *byte, values *uint32, n int) int
TEXT ·writeVarintsVector(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ values+8(FP), SI
	MOVQ n+16(FP), CX
	LEAQ ·packs(SB), R10
	START_COUNT(CX)
	SPREAD($0xFFFFC000, X13, Y13)
	SPREAD($0x3F803F80, X12, Y12)
	SPREAD($0x7F7F7F7F, X11, Y11)
	VPXOR Y10, Y10, Y10

values:
	VPCMPGTD Y10, Y15, Y0
	VPSUBD   Y14, Y15, Y15
	VPAND    (SI), Y0, Y0
	VPAND    Y13, Y0, Y1   // 14 bits to each half,
	VPXOR    Y1, Y0, Y0
	VPSLLD   $2, Y1, Y1
	VPOR     Y1, Y0, Y0
	VPAND    Y12, Y0, Y1   // and 7 to each byte
	VPADDD   Y1, Y0, Y0

	// A byte is not the last if any above it has a bit.
	VPSRLD       $8, Y0, Y1
	VPSRLD       $16, Y0, Y2
	VPSRLD       $24, Y0, Y3
	VPOR         Y2, Y1, Y1
	VPOR         Y3, Y1, Y1
	VPADDB       Y11, Y1, Y1
	VPANDN       Y1, Y11, Y1
	VPOR         Y1, Y0, Y0
	VPMOVMSKB    Y1, BX
	ADDL         BX, BX
	ORL          $0x11111111, BX
	VEXTRACTI128 $1, Y0, X2
	VPSRLDQ      $8, X0, X1
	VPSRLDQ      $8, X2, X3
	PUT_TWO(X0); PUT_TWO(X1); PUT_TWO(X2); PUT_TWO(X3)
	ADDQ         $32, SI
	SUBQ         $8, CX
	JGT          values
	ADDQ         CX, DI      // less the zeros after the last
	SUBQ         dst+0(FP), DI
	MOVQ         DI, ret+24(FP)
	VZEROUPPER
	RET
