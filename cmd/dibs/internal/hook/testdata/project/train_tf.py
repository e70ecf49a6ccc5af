import tensorflow as tf
m = tf.keras.Sequential([tf.keras.layers.Dense(1)])
m.compile("adam", "mse")
m.fit(tf.ones((64, 8)), tf.ones((64, 1)))
